"""The steps that follow a migration, whichever way it went. Each is safe to repeat."""

import time

from poollet.base.errors import Waiting
from poollet.runtime.domain.observed import State
from poollet.runtime.migration.plan import is_paused_for
from poollet.runtime.model.move import Move
from poollet.runtime.model.record import Record
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store
from poollet.runtime.steps.situation import Situation
from poollet.runtime.steps.step import Action, Handlers


class MoveSteps:
    def __init__(self, store: Store, feed: Feed) -> None:
        self._store = store
        self._feed = feed
        self.handlers: Handlers = {
            Action.DISCARD_COPY: lambda vm: vm.guest.cut_power(),
            Action.DECIDE_MOVE: self.decide,
            Action.END_MOVE: self.end,
        }

    async def decide(self, vm: Situation) -> None:
        """Neither host lets the guest run once the other may."""
        assert vm.record.move
        # Anew, since the loop's look may be from before the move was interrupted.
        seen = await vm.guest.observe()
        if seen.state is State.RUNNING:
            await self._replace_move(vm, vm.record.move.won())

    async def end(self, vm: Situation) -> None:
        assert vm.record.move
        # A job that went on could still pause the guest.
        if vm.seen.active and await vm.guest.abort_job():
            raise Waiting("libvirt is ending the migration")
        if is_paused_for(vm.record.move, await vm.guest.observe()):
            await vm.guest.resume()
        await self._replace_move(vm, None)

    async def _replace_move(self, vm: Situation, move: Move | None) -> None:
        def moved_on(record: Record) -> Record:
            is_unchanged = record.move == vm.record.move
            return record.with_move(move, time.time_ns()) if is_unchanged else record

        await self._store.update(vm.record.id, moved_on)
        assert vm.record.move
        self._feed.move_changed(vm.record.move.name)
