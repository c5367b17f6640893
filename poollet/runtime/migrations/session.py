"""One host's part in one migration, for as long as it talks to the other host."""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from pathlib import Path

import prometheus_client as prometheus
import structlog
from msgspec.structs import replace

from iri.migrations import Outcome, Stage
from iri.service import RuntimeFailure
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient, describe
from poollet.base.retries import keep_trying
from poollet.base.tasks import first_of
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.hypervisor.migration import Sockets
from poollet.runtime.migrations import relay
from poollet.runtime.migrations.link import LinkClosed, Pace
from poollet.runtime.migrations.parts import Parts
from poollet.runtime.model.migration import Migration

log = structlog.get_logger()

DURATION = prometheus.Histogram(
    "poollet_migration_duration_seconds",
    "Migrations, until the guest has moved or stayed.",
    ["direction", "result"],
    buckets=(2, 5, 15, 60, 300, 1800),
)
RENDEZVOUS = 300  # seconds for the agents to bring the two hosts together


@contextlib.asynccontextmanager
async def deadline(seconds: float, otherwise: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Transient(otherwise) from None


class _Cancelled(Exception):
    pass


class Session(ABC):
    """The base of `Sender` and `Receiver`."""

    DIRECTION: str

    def __init__(self, parts: Parts, pace: Pace, ref: extension.MigrationRef) -> None:
        self.parts = parts
        self.pace = pace
        self.id = ref.id
        self.machine_id = ref.machine_id
        self.files = MachineFiles(parts.options.state_dir, ref.machine_id)
        self.guest = parts.hypervisor.guest(ref.machine_id)
        self.report = extension.Migration(ref=ref)  # all but its stage
        self.is_over = False
        self._stop = asyncio.Event()

    @abstractmethod
    async def work(self) -> None:
        """It may be cancelled at any point."""

    @abstractmethod
    def afterwards(self, migration: Migration) -> Migration:
        """The migration once the work has ended, however it did."""

    async def wind_down(self) -> None:  # noqa: B027
        """Comes after that move is stored."""

    def hear(self, outcome: Outcome) -> None:
        if outcome not in (Outcome.MOVED, Outcome.HANDED_OVER):
            self._stop.set()

    async def run(self) -> None:
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(migration=self.report.ref.name)
        started = time.monotonic()
        try:
            await first_of(self.work(), self._until_stopped())
        except (LinkClosed, _Cancelled) as error:
            log.info(str(error))
        except Exception as error:
            self.report.problem = self.files.hide_state_dir(describe(error))
            log.warning(self.report.problem, exc_info=not isinstance(error, Transient | OSError))
        await keep_trying(self._store_outcome, RuntimeFailure, backoff_after=lambda _: 1)
        await self.wind_down()
        self.is_over = True
        self.parts.feed.migration_changed(self.report.ref.name)
        result = "done" if self.report.has_succeeded else "failed"
        DURATION.labels(self.DIRECTION, result).observe(time.monotonic() - started)

    async def enter(self, stage: Stage) -> None:
        await self.parts.change_migration(
            self.machine_id, self.id, lambda now: replace(now, stage=stage)
        )

    def socket_places(self) -> contextlib.AbstractAsyncContextManager[Sockets]:
        apparmor = self.parts.inventory.host().apparmor
        return relay.socket_places(self.files.state_dir, self.machine_id, apparmor=apparmor)

    @property
    def serial_log(self) -> Path:
        return self.files.serial_log(selinux=self.parts.inventory.host().selinux)

    async def _until_stopped(self) -> None:
        await self._stop.wait()
        raise _Cancelled("it was cancelled")

    async def _store_outcome(self) -> None:
        await self.parts.change_migration(self.machine_id, self.id, self.afterwards)
