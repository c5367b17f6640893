"""Takes one step of a plan, and notes how it went."""

import functools
import time
from typing import TYPE_CHECKING

import structlog

from poollet.base.errors import Stale, Transient, Waiting, describe
from poollet.runtime.devices.drivers import Drivers
from poollet.runtime.domain.observed import State
from poollet.runtime.model.device import Device
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.reconcile.deletion_steps import DeletionSteps
from poollet.runtime.reconcile.device_steps import DeviceSteps
from poollet.runtime.reconcile.domain_steps import DomainSteps
from poollet.runtime.reconcile.move_steps import MoveSteps
from poollet.runtime.reconcile.progress import Attempt
from poollet.runtime.reconcile.situation import Situation
from poollet.runtime.reconcile.step import Action, Step
from poollet.runtime.reconcile.vm_status import trouble_of
from poollet.runtime.snapshots.jobs import Jobs
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.inventory import Inventory
from poollet.runtime.state.store import Store
from poollet.runtime.trash.trash import Trash

if TYPE_CHECKING:
    from poollet.runtime.reconcile.layer_steps import LayerSteps

log = structlog.get_logger()


class StepRunner:
    def __init__(
        self,
        options: RuntimeOptions,
        store: Store,
        drivers: Drivers,
        inventory: Inventory,
        feed: Feed,
        jobs: Jobs,
        trash: Trash,
    ) -> None:
        self._options = options
        self._store = store
        self._jobs = jobs
        self._inventory = inventory
        self._feed = feed
        self._devices = DeviceSteps(store, drivers)
        self._domain = DomainSteps(store, inventory, feed, self._devices)
        self._moves = MoveSteps(store, feed)
        self._deletion = DeletionSteps(options, store, feed, self._devices, trash)

    async def take(self, step: Step, vm: Situation) -> bool:
        """Gives False if the step failed, or must wait."""
        attempt = vm.progress.attempts[step]
        attempt.count += 1
        try:
            if vm.record.has_layers:
                await self._layers.make_way_for(step, vm)
            await self._carry_out(step, vm, attempt)
        except Stale:  # it is planned anew
            attempt.count -= 1
            return True
        except Exception as error:
            self._note_problem(step, vm, attempt, error)
        else:
            attempt.problem = ""
            attempt.failed = False
        vm.progress.rest(step, time.monotonic())

        may_never_start = vm.seen.state is State.ABSENT and step.action is Action.PREPARE
        if attempt.failed and may_never_start:
            await self._inventory.take_room_from(vm.record.id)
        return not attempt.problem

    async def _carry_out(self, step: Step, vm: Situation, attempt: Attempt) -> None:
        match step:
            case Action.PREPARE, Device() as device:
                await self._devices.prepare(vm, device)
            case Action.SWEEP, Device() as device:
                await self._devices.sweep(vm, device)
            case Action.PLUG, Device() as device:
                await self._devices.plug(vm, device)
            case Action.GROW, Device() as device:
                await self._devices.grow(vm, device)
            case Action.UNPLUG, Device() as device:
                await self._devices.unplug(vm, device, times_asked=attempt.count)
            case Action.DROP, Device() as device:
                await vm.guest.drop_from_definition(device.alias)
            case Action.RELEASE, Device() as device:
                await self._devices.release(vm, device)
            case Action.CHANGE_MEDIUM, Device() as device:
                await self._devices.change_medium(vm, device)
            case Action.INHERIT, _:
                await self._domain.inherit(vm)
            case Action.NOTE_STOP, _:
                await self._domain.note_stop(vm)
            case Action.APPLY_HARDWARE, _:
                await self._domain.apply_hardware(vm)
            case Action.KEEP_FIRMWARE, _:
                await self._domain.keep_firmware(vm)
            case Action.DEFINE, _:
                await self._domain.define(vm)
            case Action.START, _:
                await self._domain.start(vm)
            case Action.RESUME, _:
                await self._domain.resume(vm)
            case Action.SHUT_DOWN, _:
                await self._domain.shut_down(vm, times_asked=attempt.count)
            case Action.CUT_POWER, _:
                await self._domain.cut_power(vm)
            case Action.DISCARD_COPY, _:
                await vm.guest.cut_power()
            case Action.DECIDE_MOVE, _:
                await self._moves.decide(vm)
            case Action.END_MOVE, _:
                await self._moves.end(vm)
            case Action.UNDEFINE, _:
                await self._deletion.undefine(vm)
            case Action.PURGE, _:
                await self._deletion.purge(vm)
            case Action.UNDELETE, _:
                await self._deletion.undelete(vm)
            case _:
                await self._layers.carry_out(step, vm)

    @functools.cached_property
    def _layers(self) -> "LayerSteps":
        from poollet.runtime.reconcile.layer_steps import LayerSteps

        return LayerSteps(self._options, self._store, self._feed, self._jobs)

    def _note_problem(self, step: Step, vm: Situation, attempt: Attempt, error: Exception) -> None:
        problem = vm.files.hide_state_dir(describe(error))
        is_news = problem != attempt.problem
        attempt.problem = problem
        attempt.failed = not isinstance(error, Waiting)
        if is_news:
            trouble = trouble_of(step, attempt)
            self._feed.event(vm.record, trouble.reason, trouble.message, warning=attempt.failed)
            if not isinstance(error, Transient | OSError):
                log.exception("this is a bug in poollet")
