"""Keeps each VM's latest status, and tells watchers when it changes."""

import time

from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.domain.observed import Observed
from poollet.runtime.model.record import Record
from poollet.runtime.reconcile.vm_status import status_of
from poollet.runtime.state.feed import Feed
from poollet.runtime.steps.context import StepContext
from poollet.runtime.steps.progress import Progress
from poollet.runtime.steps.step import Step


class StatusBoard:
    """The statuses, by VM."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._statuses: dict[str, iri.MachineStatus] = {}

    def get(self, record: Record) -> iri.MachineStatus:
        """Until its domain was seen, a VM's status has no observed generation."""
        if record.id in self._statuses:
            return self._statuses[record.id]
        return status_of(record, Observed(), Progress(), None)

    def publish(self, vm: StepContext, next_step: Step | None) -> None:
        record = vm.record
        before = self.get(record)
        status = status_of(record, vm.seen, vm.progress, vm.hold)
        # Writing a running guest's next definition changes nothing that a client could see.
        is_settled = not next_step or (next_step.action.is_for_the_next_start and vm.seen.active)
        status.observed_generation = record.generation if is_settled else before.observed_generation
        since = {each.type: each.last_transition_time for each in before.machine_conditions}
        for condition in status.machine_conditions:
            condition.message = vm.files.hide_state_dir(condition.message)
            condition.last_transition_time = since.get(condition.type) or time.time_ns()
        self._statuses[record.id] = status
        if status != before and status.observed_generation == record.generation:
            self._feed.machine_changed(record)

    def remove(self, record: Record) -> None:
        del self._statuses[record.id]
        self._feed.machine_changed(record)
