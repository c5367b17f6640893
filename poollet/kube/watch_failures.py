"""What a watch does when it fails."""

import random

import structlog

from poollet.api.meta import Object
from poollet.base.errors import Lasting, Stale, Transient, describe
from poollet.base.repeats import Repeats
from poollet.base.retries import Backoff
from poollet.kube.errors import Throttled

log = structlog.get_logger()


class WatchFailures:
    def __init__(self, kind: type[Object]) -> None:
        self._kind = kind
        # No edit can wake a watch that rests, so it never rests long.
        self._backoff = Backoff(first=0.2, longest=4, longest_if_lasting=30)
        self._repeats = Repeats()

    def backoff_after(self, error: Exception, *, can_wait: bool) -> float:
        """Logs the failure if it is new. A watch `can_wait` if its users are served meanwhile."""
        if not isinstance(error, Stale) and self._repeats.is_new(error):
            bug = None if isinstance(error, Transient) else error
            log.warning(f"can't watch {self._kind.PLURAL}", cause=describe(error), exc_info=bug)
        if isinstance(error, Throttled) and can_wait:
            error = Lasting()
        # Anywhere in the pause, since all hosts lose the API at the same moment.
        return self._backoff.backoff_after(error) * random.random()

    def reset(self) -> None:
        self._backoff.reset()
        self._repeats.forget()
