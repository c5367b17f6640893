"""Makes libvirt match the store: observe, plan, take one step, and again."""

import time
from collections import defaultdict
from collections.abc import Callable

import structlog
from msgspec.structs import replace

from iri import keys
from iri.base.controller import Controller, backoff
from iri.base.errors import Transient, describe
from iri.runtime import domain
from iri.runtime.domain import Observed
from iri.runtime.driver import Plug, Waiting
from iri.runtime.drivers import Drivers
from iri.runtime.feed import Feed
from iri.runtime.foreign_disks import foreign_disks
from iri.runtime.hypervisor import Hypervisor
from iri.runtime.inventory import Inventory
from iri.runtime.layout import MachineFiles
from iri.runtime.options import RuntimeOptions
from iri.runtime.plan import Action, Attempt, Progress, Step, can_define, plan
from iri.runtime.record import Device, Record
from iri.runtime.status import STARVED, Hold, about, status_of
from iri.runtime.steps import Steps
from iri.runtime.store import Store
from iri.v1alpha1 import machine_pb2 as iri

log = structlog.get_logger()

_WORKERS = 32
_RESYNC = 300.0
_ASK_AGAIN = 2.0  # a guest that is still booting misses a request without a trace
_FED = 5.0  # how long a guest that starved must run before its condition ends
_LOOK_AGAIN = 5.0  # libvirt has no event that we follow for a disk that is put back
_STEADY_RUN = 60.0
_LONGEST_WAIT = 15.0
_LONGEST_AFTER_FAILURE = 60.0  # libvirt does not tell which of its failures will pass
_NEWS_FIRST = 0.1  # what follows a hot-plug waits, so that reporting it has the CPU
_REQUESTS = (Action.SHUT_DOWN, Action.UNPLUG, Action.RESUME)
_TOUCH_NO_DOMAIN = (Action.PREPARE, Action.SWEEP, Action.RELEASE, Action.KEEP_FIRMWARE)
_FOR_NEXT_START = (Action.KEEP_FIRMWARE, Action.DEFINE)


class Reconciler:
    def __init__(
        self,
        options: RuntimeOptions,
        store: Store,
        hypervisor: Hypervisor,
        drivers: Drivers,
        feed: Feed,
        inventory: Inventory,
        hold: Callable[[Record], Hold | None],
    ) -> None:
        self._options = options
        self._store = store
        self._hypervisor = hypervisor
        self._drivers = drivers
        self._feed = feed
        self._inventory = inventory
        self._hold = hold
        self._progress: defaultdict[str, Progress] = defaultdict(Progress)
        self._statuses: dict[str, iri.MachineStatus] = {}
        self.controller = Controller("vm", self._reconcile, _WORKERS, self._tenant_of)

    def status(self, record: Record) -> iri.MachineStatus:
        """Until its domain was seen, a machine's status has no observed generation."""
        if record.id in self._statuses:
            return self._statuses[record.id]
        return status_of(record, Observed(), Progress(), None)

    def wake(self, machine_id: str) -> None:
        """What the machine waited for may be there: try at once."""
        if progress := self._progress.get(machine_id):
            _end_rests(progress)
        self.controller.enqueue(machine_id)

    def _tenant_of(self, machine_id: str) -> str:
        record = self._store.records.get(machine_id)
        return record.labels.get(keys.MACHINE_NAMESPACE, "") if record else ""

    async def _reconcile(self, machine_id: str) -> float | None:
        if machine_id not in self._store.records:
            return None
        name = keys.machine_name(self._store.get(machine_id).labels)
        structlog.contextvars.bind_contextvars(machine=name)
        progress = self._progress[machine_id]
        guest = self._hypervisor.guest(machine_id)
        files = MachineFiles(self._options.state_dir, machine_id)
        seen = await guest.observe(self._store.get(machine_id).stranded)
        failed: set[Step] = set()  # each has one turn, or slow failures would take all of them
        definition, defined_from = None, None
        while True:
            record, host, now = (
                self._store.get(machine_id),
                self._inventory.host(),
                time.monotonic(),
            )
            hold = self._hold(record)
            self._keep_up(record, seen, progress, now, held=bool(hold))
            progress.foreign_disks = foreign_disks(seen, progress.plugs, files)
            plugs = {d: progress.plugs[d] for d in record.wanted if d in progress.plugs}
            if not can_define(record, seen, progress):
                definition, defined_from = None, None
            elif defined_from != (defined_from := (record, plugs, host)):
                definition = domain.define(record, plugs, host, files)
            patience = self._options.gc_vm_graceful_shutdown_timeout
            steps = plan(
                record, seen, progress, definition, may_start=not hold, patient_since=now - patience
            )
            progress.attempts = {
                s: progress.attempts.get(s) or _first_attempt(s, now) for s in steps
            }
            due_now = (s for s, attempt in progress.attempts.items() if attempt.not_before <= now)
            step = next((each for each in due_now if each not in failed), None)

            # Writing a running guest's next definition changes nothing that a client could see.
            settled = step is None or (step.action in _FOR_NEXT_START and seen.active)
            self._publish(record, status_of(record, seen, progress, hold), settled=settled)
            if step is None:
                due = [attempt.not_before - now for attempt in progress.attempts.values()]
                due += [hold.recheck] if hold and hold.recheck else []
                due += [_FED] if progress.starved_at else []
                due += [_LOOK_AGAIN] if progress.foreign_disks else []
                return min(due, default=backoff(1, _RESYNC, _RESYNC))

            work = Steps(
                record, seen, progress, definition, guest, files, host,
                self._drivers, self._store, self._feed, self._inventory,
            )  # fmt: skip
            attempt = progress.attempts[step]
            await self._attempt(work, step, attempt)
            if attempt.problem:
                failed.add(step)
            if seen.state == "absent" and step.action is Action.PREPARE and attempt.failed:
                await self._inventory.take_room_from(machine_id)
            if machine_id not in self._store.records:
                self._forget(record)
                return None
            stranded = self._store.get(machine_id).stranded
            if step.action not in _TOUCH_NO_DOMAIN or stranded != record.stranded:
                seen = await guest.observe(stranded)

    async def _attempt(self, work: Steps, step: Step, attempt: Attempt) -> None:
        attempt.count += 1
        problem, failed = "", False
        try:
            await work.take(step, attempt)
        except Exception as error:
            problem = self._without_host_paths(describe(error))
            failed = not isinstance(error, Waiting)
            if problem != attempt.problem:
                reason = step.action.value if failed else "Waiting"
                self._feed.event(work.record, reason, about(step.device, problem), warning=failed)
                if not isinstance(error, Transient | OSError):
                    log.exception("this is a bug in poollet")
        attempt.problem, attempt.failed = problem, failed
        # Even a step that worked rests, in case the plan still wants it.
        longest = _LONGEST_AFTER_FAILURE if failed else _LONGEST_WAIT
        rest = _ASK_AGAIN if step.action in _REQUESTS else backoff(attempt.count, 0.25, longest)
        attempt.not_before = time.monotonic() + rest
        if step.action is Action.PLUG:
            now = time.monotonic()
            for later in (Step(Action.DEFINE), Step(Action.GROW, step.device)):
                work.progress.attempts.setdefault(later, Attempt(now)).not_before = (
                    now + _NEWS_FIRST
                )

    def _without_host_paths(self, text: str) -> str:
        """Tenants read conditions and events."""
        return text.replace(f"{self._options.state_dir}/", "STATE_DIR/")

    def _keep_up(
        self, record: Record, seen: Observed, progress: Progress, now: float, *, held: bool
    ) -> None:
        """Brings what we remember in line with the record and the domain."""
        progress.plugs = {
            device: plug
            for device in record.devices
            if (plug := progress.plugs.get(device) or _before_leaving(progress, device))
        }
        if progress.generation != record.generation:
            progress.generation = record.generation
            _end_rests(progress)
        progress.grown &= set(record.wanted)
        progress.swept &= {device for device in record.wanted if device.alias not in seen.live}
        if seen.state == "starved":
            if not progress.starved_at:
                self._feed.event(record, STARVED.reason, STARVED.message, warning=True)
            progress.starved_at = now
        elif progress.starved_at and now - progress.starved_at >= _FED:
            progress.starved_at = None
        if seen.active:
            progress.running_since = progress.running_since or now
            return
        if progress.running_since and record.power_on and not (record.deleted_at or held):
            if Step(Action.SHUT_DOWN) not in progress.attempts:
                steady = now - progress.running_since > _STEADY_RUN
                progress.short_runs = 1 if steady else progress.short_runs + 1
                problem = "the guest stopped while its power is On, and is started again"
                rest = backoff(progress.short_runs, 1, 300)
                progress.attempts[Step(Action.START)] = Attempt(now, 0, now + rest, problem)
                self._feed.event(record, "Stopped", problem, warning=True)
        elif not record.power_on:
            progress.short_runs = 0
        progress.running_since = None

    def _publish(self, record: Record, status: iri.MachineStatus, *, settled: bool) -> None:
        before = self.status(record)
        status.observed_generation = record.generation if settled else before.observed_generation
        since = {c.type: c.last_transition_time for c in before.machine_conditions}
        for condition in status.machine_conditions:
            condition.message = self._without_host_paths(condition.message)
            condition.last_transition_time = since.get(condition.type) or time.time_ns()
        self._statuses[record.id] = status
        if status != before and status.observed_generation == record.generation:
            self._feed.machine_changed(record)

    def _forget(self, record: Record) -> None:
        del self._progress[record.id], self._statuses[record.id]
        log.info("the VM and its files are gone")
        self._feed.machine_changed(record)
        self._inventory.room_was_freed()


def _end_rests(progress: Progress) -> None:
    """Something has changed, so what failed or waited may work now."""
    for step, attempt in progress.attempts.items():
        if attempt.count and attempt.problem and step.action not in _REQUESTS:
            attempt.not_before = 0


def _before_leaving(progress: Progress, device: Device) -> Plug | None:
    return progress.plugs.get(replace(device, leaving=False)) if device.leaving else None


def _first_attempt(step: Step, now: float) -> Attempt:
    """A guest that was just paused by a full disk would only be paused again."""
    return Attempt(now, not_before=now + _ASK_AGAIN * (step.action is Action.RESUME))
