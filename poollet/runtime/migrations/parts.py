"""What a migration works with."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from poollet.runtime.devices.drivers import Drivers
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.model.migration import Migration
from poollet.runtime.model.record import Record
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.inventory import Inventory
from poollet.runtime.state.store import Store
from poollet.runtime.tenants.tenants import Tenants


@dataclass(frozen=True)
class Parts:
    """The parts of the runtime that a migration uses."""

    options: RuntimeOptions
    store: Store
    hypervisor: Hypervisor
    inventory: Inventory
    drivers: Drivers
    tenants: Tenants
    feed: Feed
    unfinished_work: Callable[[Record], str]  # what the loop has yet to do for a VM, if anything

    async def change_migration(
        self, machine_id: str, migration_id: str, change: Callable[[Migration], Migration]
    ) -> None:
        """Does nothing if the VM is gone, or no longer has that move."""

        def changed() -> Record | None:
            record = self.store.records.get(machine_id)
            if not (record and record.migration and record.migration.id == migration_id):
                return record
            return record.with_migration(change(record.migration), time.time_ns())

        before = self.store.records.get(machine_id)
        await self.store.commit(machine_id, changed)
        after = self.store.records.get(machine_id)
        if after and after.migration and after != before:
            self.feed.migration_changed(after.migration.name)

    async def capabilities(self, machine_type: str = "") -> str:
        """libvirt's domain capabilities."""
        host = self.inventory.host()
        return await self.hypervisor.domain_capabilities(
            host.domain_type, machine_type or host.machine_type
        )
