"""/healthz and /readyz. They ask for no credentials, so they tell only which check fails."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from aiohttp import web

from poollet.base.work_queue import WorkQueue

Checks = Mapping[str, Callable[[], bool]]

# Longer than any deadline of a call, so that a stuck guest is not taken for a stuck loop.
_LONGEST_RECONCILE = 1800


class Health:
    """A daemon's checks of liveness and readiness."""

    def __init__(self) -> None:
        self.alive: dict[str, Callable[[], bool]] = {}
        self.ready: dict[str, Callable[[], bool]] = {}

    def watch_over(self, controllers: Iterable[WorkQueue[Any]]) -> None:
        for controller in controllers:
            self.alive[f"{controller.name}-loop"] = functools.partial(_turns, controller)

    def is_alive(self) -> bool:
        return all(check() for check in self.alive.values())

    def unready(self) -> list[str]:
        return [name for name, check in (self.alive | self.ready).items() if not check()]

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", _report(lambda: self.alive)),
            web.get("/readyz", _report(lambda: self.alive | self.ready)),
        ]


def _turns(controller: WorkQueue[Any]) -> bool:
    return controller.busy_for() < _LONGEST_RECONCILE


def _report(checks: Callable[[], Checks]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(_: web.Request) -> web.Response:
        results = {name: check() for name, check in checks().items()}
        lines = (f"[+]{name} ok\n" if ok else f"[-]{name} failed\n" for name, ok in results.items())
        return web.Response(text="".join(lines), status=200 if all(results.values()) else 503)

    return handle
