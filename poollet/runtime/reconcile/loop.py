"""Makes libvirt match the store: observe, plan, take one step, and again."""

import random
import time
from collections import defaultdict

import structlog

from iri import keys
from poollet.base.work_queue import WorkQueue
from poollet.runtime.domain.definition import DefinitionCache
from poollet.runtime.domain.observed import Observed
from poollet.runtime.guests.watch import GuestWatch
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.model.ownership import Hold
from poollet.runtime.model.record import Record
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.reconcile.gate import StartGate
from poollet.runtime.reconcile.incidents import RECOVERY, note_incidents
from poollet.runtime.reconcile.plan import can_define, plan
from poollet.runtime.reconcile.status_board import StatusBoard
from poollet.runtime.reconcile.step_runner import StepRunner
from poollet.runtime.reconcile.vm_status import problem_of
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.inventory import Inventory
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext
from poollet.runtime.steps.foreign_disks import foreign_disks
from poollet.runtime.steps.progress import Progress
from poollet.runtime.steps.step import Step

log = structlog.get_logger()

_WORKERS = 32
# In seconds. No event tells of the end of a halt or a wait, or of a disk that is put back.
_LOOK_WHILE_HELD = 2.0
_LOOK_WHILE_DISKS_DIFFER = 5.0
_RESYNC = 300.0


class VmLoop:
    """The work queue of all VMs."""

    def __init__(
        self,
        options: RuntimeOptions,
        store: Store,
        hypervisor: Hypervisor,
        inventory: Inventory,
        feed: Feed,
        gate: StartGate,
        runner: StepRunner,
        guests: GuestWatch,
    ) -> None:
        self._options = options
        self._store = store
        self._hypervisor = hypervisor
        self._inventory = inventory
        self._feed = feed
        self._gate = gate
        self._runner = runner
        self._guests = guests
        self._progress: defaultdict[str, Progress] = defaultdict(Progress)
        self.statuses = StatusBoard(feed)
        self.queue = WorkQueue("vm", self._reconcile, _WORKERS, store.tenant_of)

    def wake(self, machine_id: str) -> None:
        """What the VM waited for may be there: try at once."""
        if progress := self._progress.get(machine_id):
            progress.end_backoffs()
        self.queue.enqueue(machine_id)

    def unfinished_work(self, record: Record) -> str:
        """What keeps the VM from being just as this record asks, if anything."""
        progress = self._progress.get(record.id)
        if not progress or progress.generation != record.generation:
            return "libvirt does not answer"
        reported = [foreign.message for foreign in progress.foreign_disks]
        for step, attempt in progress.attempts.items():
            if attempt.problem:
                reported.append(problem_of(step, attempt).message)
        if progress.attempts and not reported:
            return "it is still being changed"
        return "; ".join(reported)

    async def _reconcile(self, machine_id: str) -> float | None:
        """Takes steps until none is due. Gives the seconds until it is to look again."""
        if machine_id not in self._store.records:
            return None
        name = keys.machine_name(self._store.get(machine_id).labels)
        structlog.contextvars.bind_contextvars(machine=name)
        definitions = DefinitionCache()
        held_up: set[Step] = set()  # each has one turn, or slow failures would take all turns

        self._progress[
            machine_id
        ].is_cleaned_up = False  # a clone or an upload may have let go of layers
        seen = await self._observe(machine_id)
        while True:
            vm = await self._assess(machine_id, seen, definitions)
            step = self._next_step(vm, besides=held_up)
            is_arriving = vm.record.migration and vm.record.migration.is_arriving
            if not is_arriving:  # or it would seem to boot
                self._guests.saw(vm.record, vm.seen)
            self.statuses.publish(vm, step)
            if not step:
                return _time_to_next_look(vm)
            if not await self._runner.take(step, vm):
                held_up.add(step)
            if machine_id not in self._store.records:
                self._forget(vm.record)
                return None
            seen = await self._observe_after(step, vm)

    async def _observe(self, machine_id: str) -> Observed:
        unconfirmed = self._store.get(machine_id).unconfirmed_hot_plugs
        return await self._hypervisor.guest(machine_id).observe(unconfirmed)

    async def _observe_after(self, step: Step, vm: StepContext) -> Observed:
        unconfirmed = self._store.get(vm.record.id).unconfirmed_hot_plugs
        may_have_ended_a_merge = vm.record.has_layers and step.action.excludes_merges
        if (
            step.action.changes_the_domain
            or may_have_ended_a_merge
            or unconfirmed != vm.record.unconfirmed_hot_plugs
        ):
            return await self._observe(vm.record.id)
        return vm.seen

    async def _assess(
        self, machine_id: str, seen: Observed, definitions: DefinitionCache
    ) -> StepContext:
        is_halted = not seen.active and await self._gate.is_halted()
        record = self._store.get(machine_id)
        hold = self._gate.hold(record, is_halted=is_halted)
        host = self._inventory.host()
        files = MachineFiles(self._options.state_dir, machine_id)

        progress = self._progress[machine_id]
        progress.follow(record, seen)
        progress.foreign_disks = foreign_disks(seen, progress.prepared_devices, files)
        now = time.monotonic()
        for incident in note_incidents(record, seen, progress, now, may_start=not hold):
            self._feed.event(record, incident.reason, incident.message, warning=True)

        definition = None
        if can_define(record, seen, progress):
            definition = definitions.get(record, progress.prepared_devices, host, files)
        guest = self._hypervisor.guest(machine_id)
        return StepContext(record, seen, progress, definition, hold, guest, files, host)

    def _next_step(self, vm: StepContext, besides: set[Step]) -> Step | None:
        now = time.monotonic()
        steps = plan(
            vm.record,
            vm.seen,
            vm.progress,
            vm.definition,
            may_start=not vm.hold,
            patient_since=now - self._options.gc_vm_graceful_shutdown_timeout,
        )
        vm.progress.schedule(steps, now)
        return vm.progress.due_step(now, besides)

    def _forget(self, record: Record) -> None:
        del self._progress[record.id]
        self._guests.forget(record.id)
        log.info("the VM and its files are gone")
        self.statuses.remove(record)
        self._inventory.capacity_was_freed()
        if record.has_layers:  # it may have shared some with a clone
            for other in self._store.records.values():
                if other.has_layers:
                    self.queue.enqueue(other.id)
        if record.migration:
            self._feed.migration_changed(record.migration.name)


def _time_to_next_look(vm: StepContext) -> float:
    now = time.monotonic()
    times = [attempt.not_before - now for attempt in vm.progress.attempts.values()]
    if vm.hold in (Hold.HALTED, Hold.UNCONFIRMED):
        times.append(_LOOK_WHILE_HELD)
    if vm.progress.last_io_error:
        times.append(RECOVERY)
    if vm.progress.foreign_disks:
        times.append(_LOOK_WHILE_DISKS_DIFFER)
    return min(times, default=_RESYNC * random.uniform(0.8, 1))
