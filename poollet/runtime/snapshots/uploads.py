"""Keeps each upload going until it is done, or its snapshot has left this host."""

import asyncio
import contextlib
import time
import weakref

import prometheus_client as prometheus
import structlog

from iri.snapshots import SnapshotStage
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient, Waiting, describe
from poollet.base.retries import Backoff, keep_trying
from poollet.base.tasks import Job, first_of
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.model.validation import quoted, require
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.snapshots.archive import Archive, finished
from poollet.runtime.snapshots.calls import namespace_of, ready_snapshot
from poollet.runtime.snapshots.jobs import Jobs
from poollet.runtime.snapshots.restic import Restic
from poollet.runtime.snapshots.upload import Upload
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store

log = structlog.get_logger()

DURATION = prometheus.Histogram(
    "poollet_backup_duration_seconds",
    "Attempts to copy a snapshot to a target.",
    ["result"],
    buckets=(5, 15, 60, 300, 1800, 7200),
)
_AT_ONCE = 2
_LOOK_EVERY = 1.0  # seconds


class Uploads:
    def __init__(self, options: RuntimeOptions, store: Store, feed: Feed, jobs: Jobs) -> None:
        self._jobs = jobs
        self._options = options
        self._store = store
        self._feed = feed
        self._requests: dict[str, extension.BackUpRequest] = {}  # by the snapshot's ID
        self._reports: dict[str, extension.Upload] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._turn_of_vm = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._making_a_repository = asyncio.Lock()

    def report(self, snapshot_id: str) -> extension.Upload | None:
        return self._reports.get(snapshot_id)

    def start(self, request: extension.BackUpRequest) -> None:
        """A repeated request gives the next attempt its keys."""
        record = self._store.get(request.machine_id)
        snapshot = ready_snapshot(record, request.snapshot_id)
        require("," not in request.series, f"{quoted(request.series)} can't name a series")
        self._archive_for(request)
        present = {each for vm in self._store.records.values() for each in vm.snapshots}
        self._reports = {key: each for key, each in self._reports.items() if key in present}
        if snapshot.id in self._requests:
            self._requests[snapshot.id].CopyFrom(request)
        elif not self._reports.setdefault(snapshot.id, extension.Upload()).is_done:
            self._requests[snapshot.id] = request
            self._in_background(self._see_through(request, snapshot.name))

    def prune_soon(self, archive: Archive) -> None:
        self._in_background(self._prune(archive))

    def _in_background(self, job: Job) -> None:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _see_through(self, request: extension.BackUpRequest, name: str) -> None:
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(snapshot=name)
        report = self._reports[request.snapshot_id]
        files = MachineFiles(self._options.state_dir, request.machine_id)
        namespace = namespace_of(self._store.get(request.machine_id))
        backoff = Backoff(first=2, longest=60, longest_if_lasting=300)

        def rest_after(error: Exception) -> float:
            problem = files.hide_state_dir(describe(error))
            if problem != report.problem and not isinstance(error, Waiting):
                log.warning(problem, exc_info=not isinstance(error, Transient | OSError))
                report.problem = problem
                self._feed.snapshot_changed(name)
            return backoff.rest_after(error)

        try:
            attempts = keep_trying(lambda: self._attempt(request, report), Exception, rest_after)
            await first_of(attempts, self._until_gone(request))
        finally:
            del self._requests[request.snapshot_id]
        self._feed.snapshot_changed(name)
        self._jobs.wake(request.machine_id)  # its layers are no longer shared
        if report.bytes_total and not report.is_done:
            await self._drop_remains(
                Archive(Restic(self._options, request.target), namespace), request.machine_id
            )

    async def _attempt(self, request: extension.BackUpRequest, report: extension.Upload) -> None:
        async with self._turn_of(request.machine_id), self._turns:
            archive = self._archive_for(request)
            record = self._store.get(request.machine_id)
            snapshot = ready_snapshot(record, request.snapshot_id)
            started = time.monotonic()
            try:
                if snapshot.id not in await self._finished_in(archive):
                    upload = Upload(self._options, archive, record, snapshot, report)
                    await upload.run(request.description, request.series)
            except Waiting:
                raise
            except Exception:
                DURATION.labels("failed").observe(time.monotonic() - started)
                raise
            DURATION.labels("done").observe(time.monotonic() - started)
            log.info("the backup is done")
            report.is_done = True
            report.problem = ""
            self._feed.snapshot_changed(snapshot.name)
            if await archive.tidy(record.id, request.series, request.keep):
                self.prune_soon(archive)

    async def _drop_remains(self, archive: Archive, machine_id: str) -> None:
        with contextlib.suppress(Transient):  # a later backup catches up
            async with self._turn_of(machine_id), self._turns:
                if await archive.tidy(machine_id):
                    self.prune_soon(archive)

    def _turn_of(self, machine_id: str) -> asyncio.Lock:
        return self._turn_of_vm.setdefault(machine_id, asyncio.Lock())

    async def _finished_in(self, archive: Archive) -> set[str]:
        try:
            parts = await archive.parts()
        except Transient as failure:
            try:
                async with self._making_a_repository:
                    await archive.restic.make_repository()
            except Transient:
                raise failure from None
            parts = []
        return {each.value("id") for each in finished(parts)}

    async def _prune(self, archive: Archive) -> None:
        try:
            await archive.restic.prune()
        except Waiting:
            return  # others use the repository just now, and a later one catches up
        except Transient as error:
            log.warning("a target's space can't be given back", cause=describe(error))

    async def _until_gone(self, request: extension.BackUpRequest) -> None:
        while record := self._store.records.get(request.machine_id):
            snapshot = record.snapshots.get(request.snapshot_id)
            if not snapshot or snapshot.stage is not SnapshotStage.READY:
                return
            await asyncio.sleep(_LOOK_EVERY)

    def _archive_for(self, request: extension.BackUpRequest) -> Archive:
        namespace = namespace_of(self._store.get(request.machine_id))
        return Archive(Restic(self._options, request.target), namespace)
