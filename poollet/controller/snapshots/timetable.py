"""The times of a SnapshotSchedule. Pure."""

import datetime
import zoneinfo

from cronsim import CronSim, CronSimError

from poollet.api.snapshots import ScheduleSpec

_SECOND = datetime.timedelta(seconds=1)


class Timetable:
    def __init__(self, spec: ScheduleSpec) -> None:
        """Raises `ValueError` with the cause if it has no times."""
        self._cron = spec.cron.strip()
        try:
            self._zone = zoneinfo.ZoneInfo(spec.time_zone)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{spec.time_zone!r} is no time zone like Europe/Berlin") from None
        try:
            now = datetime.datetime.now(datetime.UTC)
            self.last_by(now)
            self.next_after(now)
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "it never comes"
            raise ValueError(f"{spec.cron!r} is no cron line like '0 3 * * *': {cause}") from None

    def last_by(self, moment: datetime.datetime) -> datetime.datetime:
        just_after = (moment + _SECOND).replace(microsecond=0).astimezone(self._zone)
        return next(CronSim(self._cron, just_after, reverse=True)).astimezone(datetime.UTC)

    def next_after(self, moment: datetime.datetime) -> datetime.datetime:
        return next(CronSim(self._cron, moment.astimezone(self._zone))).astimezone(datetime.UTC)
