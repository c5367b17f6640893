"""The init phase, which registers the pool. Nothing else starts before it has succeeded."""

import inspect
import socket
import time
import uuid
from collections.abc import Callable

import structlog
import tenacity

from poollet.api.compute import LEASE_NAMESPACE, MachinePool, MachinePoolSpec
from poollet.api.meta import Key, ObjectMeta
from poollet.base.errors import Fatal
from poollet.base.files import PRIVATE, make_dir, write_file
from poollet.base.tasks import in_thread
from poollet.kube.client import Kube
from poollet.kube.errors import ApiError, Denied, NotServed, Rejected
from poollet.kube.lease import HeldByAnother, LeaseHolder
from poollet.options import AgentOptions

log = structlog.get_logger()

# An API server that is starting refuses for a moment, until it has read its roles and CRDs.
_REFUSAL_GRACE = 5.0


class MachinePoolInit:
    """Takes the pool's Lease and applies the MachinePool, retrying while the API is away.

    The hooks may be plain or async functions. After `on_failed(reason)`, `run` raises `Fatal`.
    """

    def __init__(
        self,
        kube: Kube,
        options: AgentOptions,
        *,
        on_initialized: Callable[[], object] = lambda: None,
        on_failed: Callable[[str], object] = lambda reason: None,
    ) -> None:
        self._kube = kube
        self._options = options
        self._on_initialized = on_initialized
        self._on_failed = on_failed
        self._refused_since: float | None = None
        self.waiting_for = "the API server"

    async def run(self) -> None:
        lease = await in_thread(pool_lease, self._kube, self._options)
        try:
            async for attempt in tenacity.AsyncRetrying(
                retry=tenacity.retry_if_exception(self._may_mend),
                wait=tenacity.wait_random_exponential(0.1, max=2),
            ):
                with attempt:
                    pool = await self._kube.get(MachinePool, Key("", self._options.pool_name))
                    await lease.take()
                    await register(self._kube, self._options, pool)
        except ApiError as error:
            reason = f"can't register pool {self._options.pool_name}: {error}"
            await _settled(self._on_failed(reason))
            raise Fatal(reason) from None
        self.waiting_for = ""
        log.info("registered", pool=self._options.pool_name)
        await _settled(self._on_initialized())

    def _may_mend(self, error: BaseException) -> bool:
        if not isinstance(error, ApiError) or isinstance(error, Rejected):
            return False
        if isinstance(error, Denied | NotServed):
            self._refused_since = self._refused_since or time.monotonic()
            return time.monotonic() - self._refused_since < _REFUSAL_GRACE
        self._refused_since = None
        cause = str(error)
        if isinstance(error, HeldByAnother):
            cause += ": another agent runs under this pool name, or did until a moment ago"
        if cause != self.waiting_for:
            self.waiting_for = cause
            log.warning("waiting to register", cause=cause)
        return True


async def _settled(result: object) -> None:
    if inspect.isawaitable(result):
        await result


async def register(kube: Kube, options: AgentOptions, pool: MachinePool | None) -> MachinePool:
    """Applies the provider ID and the topology labels, unless the pool has them."""
    topology = {"region": options.topology_region_label, "zone": options.topology_zone_label}
    labels = {f"topology.ironcore.dev/{key}": value for key, value in topology.items() if value}
    known_id = pool.spec.provider_id if pool else ""
    provider_id = options.provider_id or known_id or f"poollet://{options.pool_name}"
    if pool and provider_id == known_id and labels.items() <= pool.metadata.labels.items():
        return pool
    metadata = ObjectMeta(name=options.pool_name, labels=labels)
    return await kube.apply(
        MachinePool(metadata=metadata, spec=MachinePoolSpec(provider_id=provider_id))
    )


def pool_lease(kube: Kube, options: AgentOptions) -> LeaseHolder:
    """The holder's identity is kept, so that a restart need not wait for its own Lease."""
    path = make_dir(options.private_dir, PRIVATE) / "identity"
    if not path.exists():
        write_file(path, f"{socket.gethostname()}_{uuid.uuid4()}".encode())
    key = Key(LEASE_NAMESPACE, options.pool_name)
    return LeaseHolder(kube, key, path.read_text().strip(), options.heartbeat_lease_duration)
