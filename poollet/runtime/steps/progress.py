"""What this process has done for a VM, and when each step that is left is due."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from poollet.base.retries import doubled
from poollet.runtime.domain.observed import Observed
from poollet.runtime.model.device import Device
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.steps.foreign_disks import ForeignDisk
from poollet.runtime.steps.step import Action, Step

# In seconds.
_ASK_AGAIN = 2.0  # a guest that is still booting misses a request without a trace
_LONGEST_WAIT = 15.0
_LONGEST_AFTER_FAILURE = 60.0  # libvirt does not tell which of its failures will pass
_REPORT_FIRST = 0.1  # what follows a hot-plug waits, so that reporting it has the CPU


@dataclass
class Attempt:
    """The tries of a step that is still needed."""

    since: float
    count: int = 0
    not_before: float = 0
    problem: str = ""  # why the last try did not end it
    failed: bool = False  # and whether that is a failure, or only a wait


@dataclass
class Progress:
    """It is kept in memory. All of it may be lost, and the steps are then taken again."""

    prepared_devices: dict[Device, PreparedDevice] = field(default_factory=dict)
    grown: set[Device] = field(default_factory=set)
    swept: set[Device] = field(default_factory=set)  # and offered to no guest since
    attempts: dict[Step, Attempt] = field(default_factory=dict)  # the most urgent first
    foreign_disks: list[ForeignDisk] = field(default_factory=list)
    generation: int = 0  # of the record that the attempts were made for
    is_cleaned_up: bool = False  # no layer of its disks is to be deleted or merged
    refuses_growth: bool = False  # QEMU does, so the new size waits for the next start
    has_run: bool = False
    running_since: float | None = None
    short_runs: int = 0  # how often in a row the guest stopped soon after its start
    last_io_error: float | None = None  # when the guest was last seen paused by one

    def follow(self, record: Record, seen: Observed) -> None:
        """Forgets what no longer holds for this record and domain."""
        prepared_devices = {}
        for device in [*record.devices, *record.all_cdroms]:
            before_it_left = replace(device, leaving=False)
            if prepared := self.prepared_devices.get(device) or self.prepared_devices.get(
                before_it_left
            ):
                prepared_devices[device] = prepared
        self.prepared_devices = prepared_devices
        self.has_run |= seen.active
        self.grown &= set(record.wanted)
        self.swept &= {device for device in record.wanted if device.alias not in seen.live}
        if self.generation != record.generation:
            self.generation = record.generation
            self.refuses_growth = False
            self.is_cleaned_up = False
            self.end_backoffs()

    def forget_layers(self) -> None:
        """Call it before they change, so that no step uses what was prepared before."""
        self.prepared_devices = {
            device: prepared
            for device, prepared in self.prepared_devices.items()
            if not device.is_local_disk
        }
        self.is_cleaned_up = False

    def schedule(self, steps: Iterable[Step], now: float) -> None:
        """Takes a new plan. A step that was in the last one keeps its tries."""
        self.attempts = {step: self.attempts.get(step) or _first(step, now) for step in steps}

    def due_step(self, now: float, besides: Collection[Step]) -> Step | None:
        for step, attempt in self.attempts.items():
            if attempt.not_before <= now and step not in besides:
                return step
        return None

    def back_off(self, step: Step, now: float) -> None:
        """Follows each try. Even a step that worked rests, in case the plan still wants it."""
        attempt = self.attempts[step]
        if step.action.asks_the_guest:
            attempt.not_before = now + _ASK_AGAIN
        else:
            longest = _LONGEST_AFTER_FAILURE if attempt.failed else _LONGEST_WAIT
            attempt.not_before = now + doubled(attempt.count, 0.25, longest)
        if step.action is Action.PLUG:
            for later in (Step(Action.DEFINE), Step(Action.GROW, step.device)):
                later_attempt = self.attempts.setdefault(later, Attempt(since=now))
                later_attempt.not_before = now + _REPORT_FIRST

    def end_backoffs(self) -> None:
        """Something has changed, so what failed or waited may work now."""
        for step, attempt in self.attempts.items():
            if attempt.count and attempt.problem and not step.action.asks_the_guest:
                attempt.not_before = 0


def _first(step: Step, now: float) -> Attempt:
    if step.action is Action.RESUME:  # at once, a full disk would only pause the guest again
        return Attempt(since=now, not_before=now + _ASK_AGAIN)
    return Attempt(since=now)
