"""A Machine's request for a restart. Pure.

It is a time, and only a later one counts. So a Machine from a backup restarts nothing.
"""

import datetime

from poollet.api.compute import RESTART, RESTARTED, Machine
from poollet.api.meta import timestamp

_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)


def open_request(machine: Machine) -> str:
    """The request, unless the Machine says that it was served."""
    annotations = machine.metadata.annotations
    request = annotations.get(RESTART, "")
    return "" if request == annotations.get(RESTARTED) else request


def requested_at(request: str) -> int | None:
    """In Unix microseconds. None for a text that is no time with a zone."""
    try:
        moment = datetime.datetime.fromisoformat(request)
    except ValueError:
        return None
    if not moment.tzinfo or not 1970 < moment.year < 9000:
        return None
    return (moment - _EPOCH) // datetime.timedelta(microseconds=1)


def as_request(microseconds: int) -> str:
    return timestamp(_EPOCH + datetime.timedelta(microseconds=microseconds), "auto")
