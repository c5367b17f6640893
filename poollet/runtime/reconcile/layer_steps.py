"""All steps that only a VM with snapshots or a restore needs. Other hosts never load them."""

from poollet.runtime.model.device import Device
from poollet.runtime.model.ownership import is_orphaned
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.reconcile.merge_steps import MergeSteps
from poollet.runtime.reconcile.restore_steps import RestoreSteps
from poollet.runtime.reconcile.situation import Situation
from poollet.runtime.reconcile.snapshot_steps import SnapshotSteps
from poollet.runtime.reconcile.step import Action, Step
from poollet.runtime.reconcile.stillness import Stillness
from poollet.runtime.snapshots.jobs import Jobs
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store


class LayerSteps:
    def __init__(self, options: RuntimeOptions, store: Store, feed: Feed, jobs: Jobs) -> None:
        self._jobs = jobs
        self._stillness = Stillness(store)
        self._snapshots = SnapshotSteps(options, store, feed)
        self._merges = MergeSteps(store, jobs)
        self._restores = RestoreSteps(options, store, feed, jobs)

    async def make_way_for(self, step: Step, vm: Situation) -> None:
        """Comes before every step of such a VM."""
        record = vm.record
        if record.deleted_at:
            await self._jobs.cancel(record.id)
            self._jobs.targets.pop(record.id, None)
            # A copy that has left, or an orphan, may share its volumes with a VM elsewhere.
            is_the_only_vm = not (record.move or is_orphaned(record.ownership))
            keeps_disks = record.goes_to_trash or record.leaves_disks_to
            if keeps_disks and step.action is Action.UNDEFINE:
                await self._merges.stop(vm)  # only the domain tells how far one came
            if (
                step.action is Action.RELEASE
                and step.device
                and is_the_only_vm
                and not record.goes_to_trash
            ):
                await self._snapshots.remove_from_ceph(vm, step.device)
        elif step.action.excludes_merges:
            await self._merges.stop(vm)

    async def carry_out(self, step: Step, vm: Situation) -> None:
        match step:
            case Action.LET_GO, _:
                await self._stillness.let_go(vm)
            case Action.FOLLOW_TOP, Device() as device:
                await self._snapshots.follow_top(vm, device)
            case Action.NOTE_MERGE, Device() as device:
                await self._merges.note_merge(vm, device)
            case Action.TAKE_SNAPSHOT, _:
                await self._snapshots.take(vm)
            case Action.CLEAR_SNAPSHOTS, _:
                await self._snapshots.clear(vm)
            case Action.TIDY, _:
                await self._merges.tidy(vm)
            case Action.STAGE, _:
                await self._restores.stage(vm)
            case Action.STOP_FOR_RESTORE, _:
                await vm.guest.cut_power()
            case Action.ROLL_BACK, _:
                await self._restores.roll_back(vm)
