"""All steps that only a VM with snapshots or a restore needs. Other hosts never load them."""

from poollet.runtime.jobs import Jobs
from poollet.runtime.model.ownership import is_orphaned
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.restores.calls import RestoreCalls
from poollet.runtime.restores.steps import RestoreSteps
from poollet.runtime.snapshots.merge_steps import MergeSteps
from poollet.runtime.snapshots.steps import SnapshotSteps
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext
from poollet.runtime.steps.step import Action, Step


class LayerSteps:
    """The steps on a disk's layers, which must not meet a merge."""

    def __init__(
        self, options: RuntimeOptions, store: Store, feed: Feed, jobs: Jobs, restores: RestoreCalls
    ) -> None:
        self._jobs = jobs
        self._restores = restores
        self._snapshots = SnapshotSteps(options, store, feed)
        self._merges = MergeSteps(store, jobs)
        restore_steps = RestoreSteps(options, store, feed, jobs, self._snapshots, restores.targets)
        self.handlers = {
            **self._snapshots.handlers,
            **self._merges.handlers,
            **restore_steps.handlers,
        }

    async def make_way_for(self, step: Step, vm: StepContext) -> None:
        """Comes before every step of such a VM."""
        record = vm.record
        if record.deleted_at:
            await self._jobs.cancel_step(record.id)
            self._restores.targets.pop(record.id, None)
            # A copy that has left, or an orphan, may share its volumes with a VM elsewhere.
            is_the_only_vm = not (record.migration or is_orphaned(record.ownership))
            keeps_disks = record.goes_to_trash or record.leaves_disks_to
            if keeps_disks and step.action is Action.UNDEFINE:
                await self._merges.stop(vm)  # only the domain tells how far one came
            is_last_use = step.action is Action.RELEASE and not record.goes_to_trash
            if step.device and is_last_use and is_the_only_vm:
                await self._snapshots.remove_from_ceph(vm, step.device)
        elif step.action.excludes_merges:
            await self._merges.stop(vm)
