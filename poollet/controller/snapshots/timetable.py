"""The times of a SnapshotSchedule. Pure."""

import datetime
import re
import zoneinfo

from cronsim import CronSim, CronSimError

from poollet.api.snapshots import ScheduleSpec

_SECOND = datetime.timedelta(seconds=1)
_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_ZONE = re.compile(r"\s*(?:CRON_)?TZ=(\S+)\s(.*)")


class Timetable:
    """A cron expression in a time zone."""

    def __init__(self, spec: ScheduleSpec) -> None:
        """Raises `ValueError` with the cause if it has no times."""
        zone, cron = spec.time_zone, spec.cron
        if with_zone := _ZONE.fullmatch(cron):
            zone, cron = with_zone.groups()
            if spec.time_zone not in ("UTC", zone):
                raise ValueError(f"its cron says {zone}, and its timeZone {spec.time_zone}")
        self._cron = _plain(cron)
        try:
            self._zone = zoneinfo.ZoneInfo(zone)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{zone!r} is no time zone like Europe/Berlin") from None
        try:
            now = datetime.datetime.now(datetime.UTC)
            self.last_by(now)
            self.next_after(now)
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "it never comes"
            raise ValueError(f"{spec.cron!r} is no cron line like '0 3 * * *': {cause}") from None

    def last_by(self, moment: datetime.datetime) -> datetime.datetime:
        just_after = (moment + _SECOND).replace(microsecond=0).astimezone(self._zone)
        earlier = map(_in_utc, CronSim(self._cron, just_after, reverse=True))
        last = next(each for each in earlier if each <= moment)
        while (later := self.next_after(last)) <= moment:  # in an hour that comes twice
            last = later
        return last

    def next_after(self, moment: datetime.datetime) -> datetime.datetime:
        """In an hour that comes twice, a fixed time means the first, which may be over."""
        times = map(_in_utc, CronSim(self._cron, moment.astimezone(self._zone)))
        return next(each for each in times if each > moment)


def _in_utc(moment: datetime.datetime) -> datetime.datetime:
    return moment.astimezone(datetime.UTC)


def _plain(cron: str) -> str:
    """From what crontab and Kubernetes' CronJob take, to what cronsim does."""
    cron = cron.strip().lower().replace("?", "*")
    if cron.startswith("@"):
        if cron not in _NICKNAMES:
            raise ValueError(f"{cron!r} has no fixed times: write '0 */6 * * *', or @daily")
        return _NICKNAMES[cron]
    cron = re.sub(r"([a-z]{3})[a-z]+", r"\1", cron)  # whole names of days and months
    return re.sub(r"(?<!sun)-sun\b", "-7", cron)
