"""Puts the pool's certificate on its MachinePool, so that `poollet console` knows whom to trust."""

from poollet.api.compute import SERVING_CERTIFICATE, MachinePool
from poollet.api.meta import Key
from poollet.base.work_queue import WorkQueue
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import watching
from poollet.serving.tls import RELOAD_PERIOD, ServingTls


async def announce_certificate(kube: Kube, pool_name: str, tls: ServingTls) -> None:
    async def reconcile(key: Key) -> float:
        pool = pools.get(key)
        certificate = tls.certificate_pem
        if pool and pool.metadata.annotations.get(SERVING_CERTIFICATE) != certificate:
            await kube.patch(
                pool, {"metadata": {"annotations": {SERVING_CERTIFICATE: certificate}}}
            )
        return RELOAD_PERIOD

    key = Key("", pool_name)
    queue = WorkQueue("certificate", reconcile)
    async with watching(kube, MachinePool, lambda _: queue.enqueue(key), Scope.only(key)) as pools:
        await queue.run()
