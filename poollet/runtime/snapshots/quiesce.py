"""Holds a guest still for a moment. The record tells of it first, so that it always ends."""

import contextlib
from collections.abc import AsyncIterator

from msgspec.structs import replace

from poollet.base.errors import Waiting, describe
from poollet.base.tasks import to_its_end
from poollet.runtime.domain.observed import State
from poollet.runtime.hypervisor import Declined, LibvirtFailure
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext


class Quiescer:
    """Freezes a guest's file systems, or pauses it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @contextlib.asynccontextmanager
    async def held(self, vm: StepContext, *, freeze: bool, pause: bool) -> AsyncIterator[str]:
        """Gives why the guest could not be frozen, if so. If it is not let go, the loop tries."""
        if not (freeze or pause):
            yield ""
            return
        await self._note(vm, must_thaw=freeze, must_resume=pause)
        why_not_frozen = ""
        is_frozen = freeze
        try:
            if freeze:
                try:
                    await vm.guest.disks.freeze()
                except LibvirtFailure as error:
                    why_not_frozen = describe(error)
                    is_frozen = not isinstance(error, Declined)
            if pause:
                await vm.guest.disks.pause()
            yield why_not_frozen
        finally:
            with contextlib.suppress(LibvirtFailure):
                await to_its_end(self._end(vm, thaw=is_frozen, resume=pause))

    async def let_go(self, vm: StepContext) -> None:
        """After a crash, or a failure to do so."""
        if vm.record.must_resume:
            if vm.seen.state is State.PAUSED_BY_USER:
                await vm.guest.resume()
            await self._note(vm, must_thaw=vm.record.must_thaw, must_resume=False)
        if vm.record.must_thaw and vm.seen.active:
            if not vm.seen.agent_connected:
                raise Waiting("the guest may be frozen, and is thawed once its agent is back")
            await vm.guest.disks.thaw()
        await self._note(vm, must_thaw=False, must_resume=False)

    async def _end(self, vm: StepContext, *, thaw: bool, resume: bool) -> None:
        if resume:
            await vm.guest.resume()
        if thaw:
            await vm.guest.disks.thaw()
        await self._note(vm, must_thaw=False, must_resume=False)

    async def _note(self, vm: StepContext, *, must_thaw: bool, must_resume: bool) -> None:
        await self._store.update(
            vm.record.id, lambda now: replace(now, must_thaw=must_thaw, must_resume=must_resume)
        )
