"""The health and metrics servers that every daemon has."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from poollet.base.http import listening
from poollet.base.tasks import background
from poollet.daemons.process import keep_informed
from poollet.options import MonitoringOptions
from poollet.serving.auth import Guard
from poollet.serving.health import Health
from poollet.serving.metrics import Source, metrics_routes

if TYPE_CHECKING:
    from poollet.kube.client import Kube
    from poollet.serving.tls import ServingTls


@contextlib.asynccontextmanager
async def monitored(
    options: MonitoringOptions,
    health: Health,
    status: Callable[[], str],
    source: Source | None,
    kube: "Kube | None" = None,
    own_tls: "ServingTls | None" = None,
) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        await enter(background(keep_informed(health, status)))
        if where := options.health_probe_bind_address:
            await enter(listening(health.routes(), where, "--health-probe-bind-address"))
        if where := options.metrics_bind_address:
            guard = None
            tls = None
            if options.metrics_secure:
                assert kube
                assert own_tls
                guard = Guard(kube)
                tls = own_tls
                if folder := options.metrics_cert_path:
                    files = folder / options.metrics_cert_name, folder / options.metrics_cert_key
                    tls = type(own_tls)(*files, own_tls.client_authorities)
                    await enter(background(tls.follow_files()))
            routes = metrics_routes(guard, source)
            await enter(
                listening(routes, where, "--metrics-bind-address", tls.context if tls else None)
            )
        yield
