"""The steps that follow a migration, whichever way it went. Each is safe to repeat."""

import time

from poollet.base.errors import Waiting
from poollet.runtime.domain.observed import State
from poollet.runtime.migrations.plan import is_paused_for
from poollet.runtime.model.migration import Migration
from poollet.runtime.model.record import Record
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext
from poollet.runtime.steps.step import Action, Handlers


class MigrationSteps:
    """The handlers of those steps."""

    def __init__(self, store: Store, feed: Feed) -> None:
        self._store = store
        self._feed = feed
        self.handlers: Handlers = {
            Action.DISCARD_COPY: lambda vm: vm.guest.cut_power(),
            Action.DECIDE_MIGRATION: self.decide,
            Action.END_MIGRATION: self.end,
        }

    async def decide(self, vm: StepContext) -> None:
        """Neither host lets the guest run once the other may."""
        assert vm.record.migration
        # Anew, since the loop's look may be from before the migration was interrupted.
        seen = await vm.guest.observe()
        if seen.state is State.RUNNING:
            await self._replace_migration(vm, vm.record.migration.won())

    async def end(self, vm: StepContext) -> None:
        assert vm.record.migration
        # A job that went on could still pause the guest.
        if vm.seen.active and await vm.guest.abort_job():
            raise Waiting("libvirt is ending the migration")
        if is_paused_for(vm.record.migration, await vm.guest.observe()):
            await vm.guest.resume()
        await self._replace_migration(vm, None)

    async def _replace_migration(self, vm: StepContext, migration: Migration | None) -> None:
        def moved_on(record: Record) -> Record:
            is_unchanged = record.migration == vm.record.migration
            return record.with_migration(migration, time.time_ns()) if is_unchanged else record

        await self._store.update(vm.record.id, moved_on)
        assert vm.record.migration
        self._feed.migration_changed(vm.record.migration.name)
