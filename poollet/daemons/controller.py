"""poollet controller"""

import contextlib
import socket

from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.liveness import Liveness
from poollet.controller.run import assemble, is_ironcore
from poollet.credentials.connect import connect
from poollet.daemons.access import leading
from poollet.daemons.monitoring import monitored
from poollet.daemons.process import notify
from poollet.images.options import ImageOptions
from poollet.kube.retries import patiently
from poollet.options import ControllerOptions, OvnOptions
from poollet.serving.health import Health
from poollet.serving.tls import passing_tls


async def run_controller(
    options: ControllerOptions, images: ImageOptions, ovn: OvnOptions | None = None
) -> None:
    if ovn and ovn.ovn_northbound:
        ovn.check_encryption()
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        health = Health()
        state = "waiting to lead"
        kube = await enter(connect(options.kubeconfig))
        tls = passing_tls(socket.gethostname())
        health.ready["api"] = lambda: kube.transport.answers
        await enter(monitored(options, health, lambda: state, None, kube, tls))
        under_ironcore = await patiently(lambda: is_ironcore(kube), "waiting for the API")
        notify("READY=1")
        cluster = Cluster(kube, is_ironcore=under_ironcore)
        # Already as a standby, so that it knows since when the last leader's host is silent.
        cluster.shared(Liveness)
        await enter(leading(options, kube, "poollet-controller"))

        assemble(cluster, quota_address=options.quota_address, images=images, ovn=ovn)
        state = "leading"
        health.watch_over(cluster.queues)
        health.ready["caches"] = lambda: cluster.synced
        await cluster.run()
