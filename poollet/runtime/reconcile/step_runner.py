"""Takes one step of a plan, and notes how it went."""

import functools
import time
from typing import TYPE_CHECKING

import structlog

from poollet.base.errors import Stale, Transient, Waiting, describe
from poollet.runtime.devices.drivers import Drivers
from poollet.runtime.devices.steps import DeviceSteps
from poollet.runtime.domain.observed import State
from poollet.runtime.guests.watch import GuestWatch
from poollet.runtime.jobs import Jobs
from poollet.runtime.migrations.steps import MigrationSteps
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.reconcile.domain_steps import DomainSteps
from poollet.runtime.reconcile.growth_steps import GrowthSteps
from poollet.runtime.reconcile.vm_status import problem_of
from poollet.runtime.restores.calls import RestoreCalls
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.inventory import Inventory
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext
from poollet.runtime.steps.progress import Attempt
from poollet.runtime.steps.step import Action, Step
from poollet.runtime.trash.steps import DeletionSteps
from poollet.runtime.trash.trash import Trash

if TYPE_CHECKING:
    from poollet.runtime.reconcile.layer_steps import LayerSteps

log = structlog.get_logger()


class StepRunner:
    """Finds a step's handler, and backs off when it fails."""

    def __init__(
        self,
        options: RuntimeOptions,
        store: Store,
        drivers: Drivers,
        inventory: Inventory,
        feed: Feed,
        jobs: Jobs,
        trash: Trash,
        restores: RestoreCalls,
        guests: GuestWatch,
    ) -> None:
        self._restores = restores
        self._options = options
        self._store = store
        self._jobs = jobs
        self._inventory = inventory
        self._feed = feed
        devices = self._devices = DeviceSteps(store, drivers)
        self._handlers = {
            **devices.handlers,
            **DomainSteps(options, store, inventory, feed, devices).handlers,
            **GrowthSteps(store, feed, guests).handlers,
            **MigrationSteps(store, feed).handlers,
            **DeletionSteps(options, store, feed, devices, trash).handlers,
        }

    async def take(self, step: Step, vm: StepContext) -> bool:
        """Gives False if the step failed, or must wait."""
        attempt = vm.progress.attempts[step]
        attempt.count += 1
        try:
            if vm.record.has_layers:
                await self._layers.make_way_for(step, vm)
            if step.action is Action.ROLL_BACK:
                await self._devices.require_own_devices(vm)
            handler = self._handlers.get(step.action) or self._layers.handlers[step.action]
            await (handler(vm, step.device) if step.device else handler(vm))
        except Stale:  # it is planned anew
            attempt.count -= 1
            return True
        except Exception as error:
            self._note_problem(step, vm, attempt, error)
        else:
            attempt.problem = ""
            attempt.failed = False
        vm.progress.back_off(step, time.monotonic())

        may_never_start = vm.seen.state is State.ABSENT and step.action is Action.PREPARE
        if attempt.failed and may_never_start:
            await self._inventory.release_capacity(vm.record.id)
        return not attempt.problem

    @functools.cached_property
    def _layers(self) -> "LayerSteps":
        from poollet.runtime.reconcile.layer_steps import LayerSteps

        return LayerSteps(self._options, self._store, self._feed, self._jobs, self._restores)

    def _note_problem(
        self, step: Step, vm: StepContext, attempt: Attempt, error: Exception
    ) -> None:
        problem = vm.files.hide_state_dir(describe(error))
        is_new = problem != attempt.problem
        attempt.problem = problem
        attempt.failed = not isinstance(error, Waiting)
        if is_new:
            fault = problem_of(step, attempt)
            self._feed.event(vm.record, fault.reason, fault.message, warning=attempt.failed)
            if not isinstance(error, Transient | OSError):
                log.exception("this is a bug in poollet")
