"""/metrics"""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

import prometheus_client as prometheus
from aiohttp import web
from prometheus_client.core import Metric

from poollet.serving.auth import Guard

Source = Callable[[], Awaitable[list[Metric]]]


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def metrics_routes(guard: Guard | None, source: Source | None) -> list[web.RouteDef]:
    """`source` gives what is measured only when someone asks."""
    prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]

    async def handle(request: web.Request) -> web.Response:
        if guard:
            await guard.admit(request, "nonResourceAttributes", {"verb": "get", "path": "/metrics"})
        families = list(prometheus.REGISTRY.collect())
        if source:
            families += await source()
        body = prometheus.generate_latest(_Collected(families))
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4"})

    return [web.get("/metrics", handle)]
