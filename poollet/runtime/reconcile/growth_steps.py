"""Hot-plugs CPUs and memory. The record then follows what libvirt shows, also after a crash."""

from poollet.base.text import quantity
from poollet.runtime.domain.built_in import memory_module
from poollet.runtime.domain.markup import text_of
from poollet.runtime.guests.watch import GuestWatch
from poollet.runtime.hypervisor.errors import Declined
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext
from poollet.runtime.steps.step import Action, Handlers


class GrowthSteps:
    """The handlers of those steps."""

    def __init__(self, store: Store, feed: Feed, guests: GuestWatch) -> None:
        self._store = store
        self._feed = feed
        self._guests = guests
        self.handlers: Handlers = {Action.GROW_GUEST: self.grow, Action.NOTE_GROWTH: self.note}

    async def grow(self, vm: StepContext) -> None:
        growth = vm.record.live_growth
        assert growth
        used = await vm.guest.size_in_use()
        try:
            if growth.memory:
                module = memory_module(len(vm.seen.added_memory), growth.memory)
                await vm.guest.plug(text_of(module))
                usable = growth.memory * 9 // 10  # the kernel keeps some for its own tables
                await self._guests.expect_growth(vm.record.id, "memory", used.memory, usable)
            if growth.cpus:
                await vm.guest.set_cpus(vm.seen.cpus + growth.cpus)
                await self._guests.expect_growth(vm.record.id, "CPUs", vm.seen.cpus, growth.cpus)
        except Declined as error:
            vm.progress.refuses_growth = True
            message = f"it grows only at its next start: {error}"
            self._feed.event(vm.record, Action.GROW_GUEST.value, message, warning=True)

    async def note(self, vm: StepContext) -> None:
        seen = vm.seen
        await self._store.update(
            vm.record.id, lambda now: now.grown_to(seen.cpus, seen.added_memory)
        )
        self._feed.capacity_changed()
        now = self._store.get(vm.record.id).hardware
        message = f"it has {now.cpus} CPUs and {quantity(now.memory)} now"
        self._feed.event(vm.record, "HardwareChanged", message)
