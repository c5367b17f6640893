"""poollet runtime"""

import contextlib
from typing import TYPE_CHECKING

from iri.base.files import make_dir, sole_user
from iri.base.tasks import forever
from iri.runtime.daemon import RuntimeDaemon
from iri.runtime.options import RuntimeOptions
from poollet.classes import read_classes
from poollet.options import ClientOptions, SocketOptions

if TYPE_CHECKING:
    from poollet.kube.client import Kube


def make_runtime(options: RuntimeOptions, kube: "Kube | None", *, vouching: bool) -> RuntimeDaemon:
    from poollet.kube.apinet import KubeApinet

    file = options.supported_machine_classes
    classes = read_classes(file) if file else None
    return RuntimeDaemon(
        options, classes, vouching=vouching, apinet=KubeApinet(kube) if kube else None
    )


async def run_runtime(
    options: RuntimeOptions, socket: SocketOptions, client: ClientOptions
) -> None:
    async with contextlib.AsyncExitStack() as stack:
        kube = None
        if options.network_plugin == "apinet":
            from poollet.kube.connect import connect

            kube = await stack.enter_async_context(connect(client.kubeconfig))
        stack.enter_context(sole_user(make_dir(options.state_dir)))
        daemon = make_runtime(options, kube, vouching=socket.wait_for_agent)
        await stack.enter_async_context(daemon.running(socket.address))
        await forever()
