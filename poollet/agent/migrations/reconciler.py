"""A MachineMigration's path through the agent of its source, or of its target."""

import contextlib
import time
from contextlib import AbstractAsyncContextManager

from msgspec.structs import replace

from iri.migrations import Outcome, Stage
from iri.ownership import mark_as_orphan
from iri.service import NotFound, Refused, RuntimeService, Unsupported
from iri.v1alpha1.extension_pb2 import Change, Migration, MigrationRef
from poollet.agent.machine.matching import fenced_at, key_in, machine_uid
from poollet.agent.migrations.expected import expected_of
from poollet.agent.migrations.outcomes import outcome_for, side_of
from poollet.agent.pool.addresses import first_ip_address, pool_addresses
from poollet.agent.runtime_watch import follow_changes
from poollet.api.compute import Machine
from poollet.api.meta import Key
from poollet.api.operations.migrations import SOURCE_FIELD, TARGET_FIELD, MachineMigration, Side
from poollet.base.tasks import together
from poollet.base.work_queue import WorkQueue
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import Informer, watching
from poollet.kube.kinds import until_readable
from poollet.kube.writes import write_status
from poollet.options import AgentOptions

_EVERYTHING = Key("", "")  # in the queue, it stands for a look at all that the runtime has
_WITH_PROGRESS = (Stage.OFFERED, Stage.COPYING, Stage.SWITCHING)
_LEFT_TO_AN_OPERATOR = (Stage.UNDECIDED, Stage.LEFT, Stage.ARRIVED)
# In seconds.
_PROGRESS_EVERY = 1.0
_LOOK_AGAIN = 30.0


class MigrationReconciler:
    """Relays between a MachineMigration and this host's runtime."""

    def __init__(self, kube: Kube, runtime: RuntimeService, options: AgentOptions) -> None:
        self._kube = kube
        self._runtime = runtime
        self._options = options
        self._pool_name = options.pool_name
        addresses = pool_addresses(options)
        self._host = first_ip_address(addresses) or addresses[0].address
        self._has_reported_at: dict[Key, float] = {}
        self.queue = WorkQueue("migration", self._reconcile, workers=4)

    async def run(self) -> None:
        """Runs until it is cancelled."""
        await until_readable(self._kube, MachineMigration)

        def watch(field: str) -> AbstractAsyncContextManager[Informer[MachineMigration]]:
            scope = Scope(fields=f"{field}={self._pool_name}")
            wake = self.queue.enqueue
            return watching(self._kube, MachineMigration, lambda c: wake(c.subject.key), scope)

        async with watch(SOURCE_FIELD) as self._leaving, watch(TARGET_FIELD) as self._arriving:
            await together(self.queue.run(), follow_changes(self._runtime, self._runtime_changed))

    def _runtime_changed(self, change: Change) -> None:
        if change.migration:
            self.queue.enqueue(Key.parse(change.migration))
        elif not change.WhichOneof("subject"):
            self.queue.enqueue(_EVERYTHING)

    async def _reconcile(self, key: Key) -> float | None:
        try:
            reports = await self._runtime.list_migrations()
        except Unsupported:
            return None
        if key == _EVERYTHING:
            named = (Key.parse(local.ref.name) for local in reports)
            for each in (*named, *self._leaving.objects, *self._arriving.objects):
                self.queue.enqueue(each)
            return None
        migration = self._leaving.get(key) or self._arriving.get(key)
        own = [local for local in reports if local.ref.name == str(key)]
        for local in own:
            if not migration or local.ref.id != migration.uid or migration.is_over:
                await self._settle_stray(key, local)
        if migration and not migration.is_over:
            return await self._follow(migration)
        return _LOOK_AGAIN if own else None

    async def _follow(self, migration: MachineMigration) -> float:
        is_target = migration.status.target_pool == self._pool_name
        reported = migration.status.target if is_target else migration.status.source
        if outcome := outcome_for(migration, is_target=is_target):
            await self._runtime.conclude_migration(migration.uid, outcome)
        else:
            try:
                await self._take_next_step(migration, is_target=is_target)
            except Refused as refusal:
                await self._report_refusal(migration, refusal, is_target=is_target)
                return _LOOK_AGAIN
        local = await self._migration_of(migration, reported, is_target=is_target)
        is_to_be_kept = local and local.stage == Stage.ARRIVED and migration.status.handed_over
        if local and is_to_be_kept and await self._own_machine_of(local):
            local.stage = Stage.KEPT  # first here, and then in the runtime, which may delete it
        if local:
            await self._report(migration, side_of(reported, local, self._host), is_target=is_target)
        return _PROGRESS_EVERY if local and local.stage in _WITH_PROGRESS else _LOOK_AGAIN

    async def _take_next_step(self, migration: MachineMigration, *, is_target: bool) -> None:
        spec = migration.spec
        source = migration.status.source
        target = migration.status.target
        ref = _ref_of(migration)
        if is_target:
            if source.certificate and not target.stage:
                expected = await expected_of(self._kube, migration, self._options)
                await self._runtime.expect_vm(ref, source.certificate, expected)
        elif not source.stage:
            try:
                await self._runtime.offer_vm(ref, spec.cold, spec.dry_run)
            except NotFound:
                raise Refused("the runtime does not know its VM") from None
        elif source.stage == Stage.OFFERED and target.certificate:
            with contextlib.suppress(NotFound):  # it has restarted, which ends the migration
                await self._runtime.send_vm(
                    migration.uid, target.host, target.port, target.certificate
                )

    async def _migration_of(
        self, migration: MachineMigration, reported: Side, *, is_target: bool
    ) -> Migration | None:
        """None while this host has had no part in it."""
        for local in await self._runtime.list_migrations(migration.uid):
            return local
        if not reported.stage:
            return None
        if is_target:
            return Migration(stage=Stage.ABSENT)
        is_here = bool(await self._runtime.list_machines(migration.status.machine_id))
        return Migration(stage=Stage.STAYED if is_here else Stage.GONE)

    async def _report_refusal(
        self, migration: MachineMigration, refusal: Refused, *, is_target: bool
    ) -> None:
        stage = Stage.ABSENT if is_target else Stage.STAYED
        side = Side(stage=stage, problem=str(refusal), is_targets_fault=is_target)
        await self._report(migration, side, is_target=is_target)

    async def _report(self, migration: MachineMigration, side: Side, *, is_target: bool) -> None:
        reported = migration.status.target if is_target else migration.status.source
        is_only_progress = side == replace(
            reported, bytes_done=side.bytes_done, bytes_total=side.bytes_total
        )
        now = time.monotonic()
        was_just_reported = now - self._has_reported_at.get(migration.key, 0) < _PROGRESS_EVERY / 2
        if side == reported or (is_only_progress and was_just_reported):
            return  # each write wakes us again
        status = migration.status
        status = replace(status, target=side) if is_target else replace(status, source=side)
        await write_status(self._kube, migration, status)
        self._has_reported_at.pop(migration.key, None)
        if side.stage in _WITH_PROGRESS:
            self._has_reported_at[migration.key] = now

    async def _settle_stray(self, key: Key, local: Migration) -> None:
        """Its object is over or gone. Nothing is deleted unless the other host has confirmed."""
        migration = await self._kube.get(MachineMigration, key)
        outcome = Outcome.CANCELLED
        if migration and migration.uid == local.ref.id:
            if not migration.is_over:
                return  # our cache is behind
            is_target = migration.status.target_pool == self._pool_name
            outcome = outcome_for(migration, is_target=is_target) or outcome
        machine = await self._own_machine_of(local)
        if local.stage == Stage.ARRIVED:
            outcome = Outcome.HANDED_OVER if machine else Outcome.CANCELLED
        elif machine and fenced_at(machine):  # it was the target's, and is given back to us
            outcome = Outcome.TARGET_LOST
        await self._runtime.conclude_migration(local.ref.id, outcome)
        for now in await self._runtime.list_migrations(local.ref.id):
            if now.stage in _LEFT_TO_AN_OPERATOR and not machine:
                with contextlib.suppress(NotFound):
                    await mark_as_orphan(self._runtime, local.ref.machine_id)

    async def _own_machine_of(self, local: Migration) -> Machine | None:
        """The VM's Machine, if the API itself has it in this pool."""
        for vm in await self._runtime.list_machines(local.ref.machine_id):
            key = key_in(vm.metadata.labels)
            machine = await self._kube.get(Machine, key) if key else None
            if machine and machine.uid == machine_uid(vm) and machine.pool == self._pool_name:
                return machine
        return None


def _ref_of(migration: MachineMigration) -> MigrationRef:
    machine_id = migration.status.machine_id
    return MigrationRef(id=migration.uid, name=str(migration.key), machine_id=machine_id)
