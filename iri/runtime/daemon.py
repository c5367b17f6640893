"""Puts the runtime together and keeps it running."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

import structlog
from msgspec.structs import replace

from iri import keys
from iri.base.errors import describe
from iri.base.files import PRIVATE, make_dir
from iri.base.tasks import background
from iri.runtime import domain
from iri.runtime.console.server import Consoles
from iri.runtime.driver import Driver
from iri.runtime.drivers import Drivers
from iri.runtime.feed import Feed
from iri.runtime.halt import halt_mark
from iri.runtime.host import boot_id, survey
from iri.runtime.hypervisor import Hypervisor
from iri.runtime.images.cache import ImageCache
from iri.runtime.images.pulls import Pulls
from iri.runtime.inventory import Inventory
from iri.runtime.layout import MachineFiles, unowned_files
from iri.runtime.networks import network_plugins
from iri.runtime.networks.apinet import ApinetClient
from iri.runtime.networks.tunnels import Tunnels
from iri.runtime.options import RuntimeOptions
from iri.runtime.reconciler import Reconciler
from iri.runtime.record import Record
from iri.runtime.service import LibvirtRuntime
from iri.runtime.status import Hold
from iri.runtime.store import Store
from iri.runtime.takeover import refuse_while_served, take_over
from iri.runtime.volumes.ceph import CephVolumes
from iri.runtime.volumes.local import LocalDisks
from iri.server import serving
from iri.v1alpha1 import machine_pb2 as iri

log = structlog.get_logger()


class RuntimeDaemon:
    """With `vouching`, a machine with a remote volume starts after a host boot only on `vouch`."""

    def __init__(
        self,
        options: RuntimeOptions,
        classes: Sequence[iri.MachineClass] | None = None,
        *,
        vouching: bool = False,
        apinet: ApinetClient | None = None,
    ) -> None:
        if options.libvirt_provider_dir:
            refuse_while_served(options.libvirt_provider_dir)
        self._options = options
        self._vouching = vouching
        self._boot = boot_id()
        self._halt_mark = halt_mark(options.state_dir)
        self.connected = asyncio.Event()
        store = self._store = Store(make_dir(options.private_dir, PRIVATE) / "machines.db")
        hypervisor = self._hypervisor = Hypervisor(options.full_libvirt_uri)
        feed = Feed(options.machine_event_max_events, options.machine_event_ttl)
        self._inventory = Inventory(options, store, hypervisor, feed, classes)

        wake: Callable[[str], None] = lambda machine_id: self._reconciler.wake(machine_id)  # noqa: E731
        self._local = LocalDisks(options, Pulls(ImageCache(options), wake))
        remote: dict[str, Driver] = {"ceph": CephVolumes(options, hypervisor)}
        tunnels = Tunnels(options)
        networks = network_plugins(options, hypervisor, apinet, tunnels, wake)
        drivers = Drivers(self._local, remote, networks, options.network_plugin)
        self._reconciler: Reconciler = Reconciler(
            options, store, hypervisor, drivers, feed, self._inventory, self._hold
        )
        self._inventory.wake = wake
        store.on_change = self._reconciler.controller.enqueue
        self.service = LibvirtRuntime(
            options,
            store,
            hypervisor,
            self._inventory,
            drivers,
            self._reconciler,
            feed,
            Consoles(options, hypervisor),
            tunnels,
        )
        self.controllers = [self._reconciler.controller, self._inventory.controller]

    @contextlib.asynccontextmanager
    async def running(self, socket: Path) -> AsyncIterator[None]:
        lost = self.service.feed.capacity_changed
        async with (
            serving(self.service, socket),
            self.service.consoles.serving(),
            background(
                self._hypervisor.watch(self._on_connected, self._on_changed, lost),
                self._reconcile(),
                self._inventory.controller.run(),
                self.service.tunnels.controller.run(),
                self._expire_disks(),
                *(driver.run() for driver in self.service.drivers.all),
            ),
        ):
            yield

    async def _reconcile(self) -> None:
        await self.connected.wait()
        await self._reconciler.controller.run()

    async def _on_connected(self) -> None:
        host = survey(await self._hypervisor.describe_host(), self._options)
        if not self.connected.is_set():
            await self._rebuild_lost_records()
            if self._options.libvirt_provider_dir:
                await take_over(
                    self._options, host, self._store, self._hypervisor, self.service.drivers
                )
            await self._record_network_plugins()
            for path in unowned_files(self._options.state_dir, self._store.records):
                log.warning(f"{path} belongs to no machine: it is left for you to delete")
        for driver in self.service.drivers.all:
            await driver.libvirt_returned()
        await self._inventory.refresh(host)
        for machine_id in self._store.records:
            self._reconciler.wake(machine_id)
        self.connected.set()

    def _on_changed(self, machine_id: str) -> None:
        if machine_id in self._store.records:
            self._reconciler.controller.enqueue(machine_id)
        else:
            self._inventory.controller.enqueue("domains")

    def _hold(self, record: Record) -> Hold | None:
        if record.orphan:
            message = (
                "its Machine is missing or in another pool, so it is left as it is, and not started"
            )
            return Hold(keys.ORPHANED, message)
        if self._halt_mark.exists():
            return Hold("Halted", "the host is halting: `poollet halt --undo` lets guests start", 2)
        shares_disks = any(device.is_remote for device in record.wanted)
        if self._vouching and shares_disks and record.vouched_in_boot != self._boot:
            return Hold(
                keys.UNCONFIRMED, "waits for the API to confirm that its volumes are its own"
            )
        return None

    async def _rebuild_lost_records(self) -> None:
        """A domain of ours without a record means a lost database. The guest goes on as it is."""
        state_dir = self._options.state_dir
        for found in await self._hypervisor.domains(besides=set(self._store.records)):
            if carried := domain.carried_record(found.xml, str(state_dir)):
                ignition = MachineFiles(state_dir, found.id).ignition
                data = ignition.read_bytes() if ignition.exists() else b""
                record = replace(carried, power_on=found.active, ignition=data)
                await self._store.put(record)
                name = keys.machine_name(record.labels)
                log.warning("its record was lost, and is rebuilt from its domain", machine=name)

    async def _record_network_plugins(self) -> None:
        """Older records, and those of libvirt-provider, do not say which plug-in made a NIC."""
        unrecorded = [
            (record.id, device)
            for record in self._store.records.values()
            for device in record.devices
            if device.kind == "nic" and not device.plugin
        ]
        domains = await self._hypervisor.domains(set(), live=True) if unrecorded else []
        xml_of = {each.id: each.xml for each in domains}
        for machine_id, nic in unrecorded:
            plugin = domain.network_plugin_of(xml_of.get(machine_id, "<domain/>"), nic)
            if any(self._options.state_dir.glob(f"networks/*/{machine_id}-{nic.short_name}")):
                plugin = "bridge"  # also if the domain has yet to get it
            known = replace(nic, plugin=plugin or self._options.network_plugin)
            await self._store.update(
                machine_id, functools.partial(Record.swapping, old=nic, new=known)
            )

    async def _expire_disks(self) -> None:
        while True:
            await asyncio.sleep(min(600, max(1, self._options.detached_disk_retention / 4)))
            for machine_id in list(self._store.records):
                try:
                    await self._local.expire(functools.partial(self._store.records.get, machine_id))
                except OSError as error:
                    log.warning("a detached disk can't be deleted", cause=describe(error))
