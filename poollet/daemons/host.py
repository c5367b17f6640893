"""poollet run"""

import contextlib

from iri.base.files import PRIVATE, make_dir, sole_user
from iri.base.tasks import together
from iri.client import GrpcRuntime
from iri.runtime.options import RuntimeOptions
from poollet.kube.connect import connect
from poollet.machine.reconciler import MachineReconciler
from poollet.options import AgentOptions, ClientOptions, RunOptions
from poollet.pool.init import MachinePoolInit
from poollet.pool.reconciler import MachinePoolReconciler


async def run_host(
    options: AgentOptions, runtime_options: RuntimeOptions, how: RunOptions, client: ClientOptions
) -> None:
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        control_plane = None
        if how.standalone:
            from poollet.standalone.control_plane import ControlPlane

            stack.enter_context(sole_user(make_dir(options.private_dir, PRIVATE)))
            control_plane = ControlPlane(options, how.standalone_address)
        kube = await enter(
            connect(control_plane.kubeconfig if control_plane else client.kubeconfig)
        )

        if not how.machine_runtime_endpoint:
            from poollet.daemons.runtime import make_runtime

            stack.enter_context(sole_user(make_dir(options.state_dir)))
            daemon = make_runtime(runtime_options, kube, vouching=True)
            await enter(daemon.running(options.runtime_socket))
        runtime = await enter(GrpcRuntime(how.machine_runtime_endpoint or options.runtime_socket))
        pool = MachinePoolReconciler(kube, runtime, options)
        machines = MachineReconciler(kube, runtime, options)

        if control_plane:
            await enter(control_plane.running())
        await MachinePoolInit(kube, options).run()
        await together(pool.run(), machines.run())
