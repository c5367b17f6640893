"""A Lease that one holder has at a time."""

import asyncio
import contextlib
import math
import random
import time

import structlog

from poollet.api.core import Lease, LeaseSpec, Namespace
from poollet.api.meta import Key, timestamp
from poollet.base.errors import Fatal
from poollet.base.retries import Repeats
from poollet.kube.client import Kube, named
from poollet.kube.errors import ApiError, Conflict, NotFound

log = structlog.get_logger()


class HeldByAnother(ApiError):
    """Someone else has the Lease."""


class LeaseHolder:
    """Takes, renews and releases it."""

    def __init__(self, kube: Kube, key: Key, identity: str, duration: float) -> None:
        self._kube = kube
        self._key = key
        self._identity = identity
        self._duration = duration
        self._annotations: dict[str, str] = {}
        self._has_changed = asyncio.Event()
        self._ours: Lease | None = None
        self._theirs: tuple[LeaseSpec, float] | None = None

    def annotate(self, annotations: dict[str, str]) -> None:
        """A change has `keep` renew it at once."""
        if annotations != self._annotations:
            self._annotations = annotations
            self._has_changed.set()

    async def take(self) -> None:
        """Takes or renews it, or raises `HeldByAnother`."""
        lease = self._ours or await self._kube.get(Lease, self._key)
        self._ours = None  # should the write fail, it is read anew
        now = timestamp(precision="microseconds")
        mine = lease is not None and lease.spec.holder_identity == self._identity
        if lease and not mine and self._is_live(lease.spec):
            raise HeldByAnother(f"Lease {self._key} is held by {lease.spec.holder_identity}")
        spec = LeaseSpec(
            holder_identity=self._identity,
            lease_duration_seconds=math.ceil(self._duration),
            acquire_time=lease.spec.acquire_time if lease and mine else now,
            renew_time=now,
        )
        if lease:
            patch = {"spec": spec, "metadata": {"annotations": self._annotations}}
            self._ours = await self._kube.patch(lease, patch)
        else:
            self._ours = await self._create(Lease(metadata=named(self._key), spec=spec))

    async def keep(self, interval: float, *, must_renew: bool = False) -> None:
        """Renews it until another has it or, with `must_renew`, until another could have."""
        renewed = time.monotonic()
        delay = interval
        repeats = Repeats()
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._has_changed.wait()
            self._has_changed.clear()
            started = time.monotonic()
            try:
                timeout = renewed + self._duration * 2 / 3 - started if must_renew else None
                async with asyncio.timeout(timeout):
                    await self.take()
                renewed = started
                delay = interval
                repeats.forget()
            except HeldByAnother as error:
                raise Fatal(f"{error}, which has taken over") from None
            except TimeoutError:
                raise Fatal(f"Lease {self._key} could not be renewed in time") from None
            except ApiError as error:
                if repeats.is_new(error):
                    log.warning("can't renew the Lease", cause=str(error))
                delay = min(interval, random.uniform(1.6, 2))

    async def release(self) -> None:
        if self._ours:
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(0.5):
                    await self._kube.patch(self._ours, {"spec": {"holderIdentity": None}})

    def _is_live(self, spec: LeaseSpec) -> bool:
        """By how long we have seen it unchanged, since the holder's clock may differ from ours."""
        if not self._theirs or self._theirs[0] != spec:
            self._theirs = spec, time.monotonic()
        unchanged_for = time.monotonic() - self._theirs[1]
        return bool(spec.holder_identity) and unchanged_for < spec.lease_duration_seconds

    async def _create(self, lease: Lease) -> Lease:
        try:
            return await self._kube.create(lease)
        except NotFound:
            with contextlib.suppress(Conflict):
                await self._kube.create(Namespace(metadata=named(Key("", self._key.namespace))))
            return await self._kube.create(lease)
