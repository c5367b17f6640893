"""poollet runtime, and the same runtime inside poollet run."""

import contextlib
import functools
from collections.abc import AsyncIterator
from pathlib import Path

from poollet.agent.classes import read_classes
from poollet.base.files import make_dir, sole_user
from poollet.base.tasks import forever
from poollet.daemons.monitoring import monitored
from poollet.daemons.process import notify
from poollet.kube.apinet import KubeApinet
from poollet.kube.client import Kube
from poollet.options import MonitoringOptions, SocketOptions
from poollet.runtime.daemon import RuntimeDaemon
from poollet.runtime.metrics import measure
from poollet.runtime.options import RuntimeOptions
from poollet.serving.health import Health
from poollet.serving.metrics import Source


@contextlib.asynccontextmanager
async def running_runtime(
    options: RuntimeOptions, socket: Path, kube: Kube | None, health: Health, *, confirming: bool
) -> AsyncIterator[Source]:
    file = options.supported_machine_classes
    classes = read_classes(file) if file else None
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(sole_user(make_dir(options.state_dir)))
        if options.apinet_node_name and (options.apinet_kubeconfig or not kube):
            from poollet.credentials.connect import connect  # slow to load, and else not needed

            kube = await stack.enter_async_context(connect(options.apinet_kubeconfig))
        apinet = KubeApinet(kube) if kube else None
        daemon = RuntimeDaemon(options, classes, confirming=confirming, apinet=apinet)
        health.watch_over(daemon.queues)
        health.ready["libvirt"] = lambda: not daemon.service.hypervisor.why_away
        async with daemon.running(socket):
            yield functools.partial(measure, daemon.service)


async def run_runtime(options: RuntimeOptions, alone: SocketOptions) -> None:
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        health = Health()
        source = await enter(
            running_runtime(options, alone.address, None, health, confirming=alone.wait_for_agent)
        )
        monitoring = MonitoringOptions(
            health_probe_bind_address=alone.servers_health_check_address,
            metrics_bind_address=alone.servers_metrics_address,
            metrics_secure=False,
        )
        await enter(monitored(monitoring, health, lambda: f"serving {alone.address}", source))
        notify("READY=1")
        await forever()
