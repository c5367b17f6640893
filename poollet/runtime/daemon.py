"""Puts the runtime together and keeps it running."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import structlog

from iri.keys import MACHINE_NAMESPACE
from iri.server import serving
from iri.service import Invalid
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Fatal, describe
from poollet.base.files import PRIVATE, make_dir
from poollet.base.tasks import background, in_thread
from poollet.images.cache import ImageCache
from poollet.runtime import recovery
from poollet.runtime.backups.calls import BackupCalls
from poollet.runtime.console.server import Consoles
from poollet.runtime.devices.cdroms import CdRoms
from poollet.runtime.devices.drivers import Drivers
from poollet.runtime.devices.kept_bytes import KeptBytes
from poollet.runtime.devices.nics.apinet import ApinetClient
from poollet.runtime.devices.pulls import Pulls
from poollet.runtime.devices.registry import NicParts, nic_drivers, volume_drivers
from poollet.runtime.devices.volumes.local import LocalDisks
from poollet.runtime.files.calls import ReadingCalls
from poollet.runtime.guests.hooks import Hooks
from poollet.runtime.guests.watch import GuestWatch
from poollet.runtime.host.capabilities import check_capabilities, cpu_models
from poollet.runtime.host.survey import Host, survey
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.jobs import Jobs
from poollet.runtime.libvirt_runtime import LibvirtRuntime
from poollet.runtime.migrations.calls import MigrationCalls
from poollet.runtime.migrations.parts import Parts
from poollet.runtime.model.profile import Platform
from poollet.runtime.model.record import Record
from poollet.runtime.networks.firewall import Firewall
from poollet.runtime.networks.host_networks import HostNetworks
from poollet.runtime.networks.peers import KnownPeers
from poollet.runtime.networks.tunnels import Tunnels
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.reconcile.gate import StartGate
from poollet.runtime.reconcile.loop import VmLoop
from poollet.runtime.reconcile.step_runner import StepRunner
from poollet.runtime.restores.calls import RestoreCalls
from poollet.runtime.restores.imports import sweep_imports
from poollet.runtime.snapshots.calls import SnapshotCalls
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.inventory import Inventory
from poollet.runtime.state.store import Store
from poollet.runtime.takeover.adoption import refuse_while_served, take_over
from poollet.runtime.tenants.tenants import Tenants
from poollet.runtime.trash.trash import Trash
from poollet.runtime.updates import VmUpdates

log = structlog.get_logger()


class RuntimeDaemon:
    """Making one opens its files, and blocks. That is before anything is served.

    With `confirming`, a VM with a remote volume starts after a host boot only on an agent's word.
    """

    def __init__(
        self,
        options: RuntimeOptions,
        classes: Sequence[iri.MachineClass] | None = None,
        *,
        confirming: bool = False,
        apinet: ApinetClient | None = None,
    ) -> None:
        if options.libvirt_provider_dir:
            refuse_while_served(options.libvirt_provider_dir)
        store = Store(make_dir(options.private_dir, PRIVATE) / "machines.db")
        hypervisor = Hypervisor(options.full_libvirt_uri)
        feed = Feed(options.machine_event_max_events, options.machine_event_ttl)
        inventory = Inventory(options, store, hypervisor, feed, classes, self._wake)
        jobs = Jobs(self._wake)
        networks = HostNetworks()
        records = store.records.values
        peers = KnownPeers(options)
        tunnels = Tunnels(options, networks, peers, feed.tunnels_changed)
        firewall = Firewall(options, networks, peers, records)
        tenants = Tenants(options)
        tenants.listeners.append(self._wake_tenant)
        images = ImageCache(options)
        pulls = Pulls(images, jobs, tenants)
        for_nics = NicParts(
            hypervisor=hypervisor,
            networks=networks,
            tunnels=tunnels,
            firewall=firewall,
            tenants=tenants,
            apinet=apinet,
            wake=self._wake,
            records=records,
            host=inventory.host,
        )
        drivers = Drivers(
            local=LocalDisks(options, pulls),
            remote=volume_drivers(options, hypervisor, jobs, firewall),
            networks=nic_drivers(options, for_nics),
            cdroms=CdRoms(options, pulls),
            options=options,
        )
        gate = StartGate(options, peers, needs_agent=confirming)
        trash = Trash(options, store, feed)
        backups = BackupCalls(options, store, feed, jobs)
        restores = RestoreCalls(store, jobs, backups, options.state_dir)
        sweep_imports(options.state_dir)
        guests = GuestWatch(options, store, hypervisor, inventory, feed)
        runner = StepRunner(options, store, drivers, inventory, feed, jobs, trash, restores, guests)
        self._loop = VmLoop(options, store, hypervisor, inventory, feed, gate, runner, guests)
        store.on_change = self._loop.queue.enqueue

        unfinished_work = self._loop.unfinished_work
        parts = Parts(
            options, store, hypervisor, inventory, drivers, tenants, feed, unfinished_work
        )
        self.service = LibvirtRuntime(
            options=options,
            store=store,
            hypervisor=hypervisor,
            inventory=inventory,
            drivers=drivers,
            statuses=self._loop.statuses,
            gate=gate,
            jobs=jobs,
            feed=feed,
            consoles=Consoles(options, hypervisor),
            tunnels=tunnels,
            peers=peers,
            tenants=tenants,
            kept=KeptBytes(options, tenants, records, feed.capacity_changed),
            guests=guests,
            hooks=Hooks(store, hypervisor, feed),
            images=images,
            trash=trash,
            snapshots=SnapshotCalls(options, store),
            backups=backups,
            reading=ReadingCalls(options, store, backups, jobs),
            restores=restores,
            migrations=MigrationCalls(parts, jobs),
            updates=VmUpdates(options, store, hypervisor, inventory, drivers, feed, gate),
        )
        self.queues = [self._loop.queue, inventory.queue, networks.queue, guests.queue]
        self.connected = asyncio.Event()
        self._options = options
        self._store = store
        self._hypervisor = hypervisor
        self._inventory = inventory
        self._networks = networks

    @contextlib.asynccontextmanager
    async def running(self, socket: Path) -> AsyncIterator[None]:
        on_lost = self.service.feed.capacity_changed
        async with (
            serving(self.service, socket),
            self.service.consoles.serving(),
            background(
                self._hypervisor.watch(self._on_connected, self._on_changed, on_lost),
                self._reconcile_vms(),
                self._inventory.queue.run(),
                self._networks.queue.run(),
                self.service.guests.queue.run(),
                self.service.hooks.queue.run(),
                self.service.trash.queue.run(),
                self.service.kept.queue.run(),
                self._expire_disks(),
                self._copy_state_to_ceph(),
            ),
        ):
            yield

    def _wake(self, machine_id: str) -> None:
        self._loop.wake(machine_id)

    def _wake_tenant(self, namespace: str) -> None:
        for record in self._store.matching({MACHINE_NAMESPACE: namespace}):
            if self._loop.unfinished_work(record):
                self._wake(record.id)

    async def _reconcile_vms(self) -> None:
        await self.connected.wait()
        await self._loop.queue.run()

    async def _on_connected(self) -> None:
        described = await self._hypervisor.describe_host()
        host = await in_thread(survey, described, self._options)
        able = await self._hypervisor.domain_capabilities(host.domain_type, host.machine_type)
        self.service.cpu_models = cpu_models(able)
        if host.cpu_model:
            _check_cpu_model(host, able)
        if not self.connected.is_set():
            await self._complete_records(host)
        for driver in self.service.drivers.all:
            await driver.libvirt_returned()
        await self._inventory.refresh(host)
        for machine_id in self._store.records:
            self._wake(machine_id)
        self.connected.set()

    async def _complete_records(self, host: Host) -> None:
        options = self._options
        store = self._store
        hypervisor = self._hypervisor
        await recovery.rebuild_lost_records(options, store, hypervisor)
        if options.libvirt_provider_dir:
            await take_over(options, host, store, hypervisor, self.service.drivers)
        await recovery.record_network_plugins(options, store, hypervisor)
        await recovery.report_unowned_files(options, store)
        await self.service.migrations.recover()
        await self.service.snapshots.recover()
        await self.service.trash.recover()

    def _on_changed(self, machine_id: str) -> None:
        if machine_id in self._store.records:
            self._loop.queue.enqueue(machine_id)
        else:
            self._inventory.queue.enqueue("domains")

    async def _copy_state_to_ceph(self) -> None:
        def needing() -> list[Record]:
            return [each for each in self._store.records.values() if each.needs_ceph_copy]

        while not needing():
            await asyncio.sleep(3)
        from poollet.runtime.snapshots.ceph_copy import CephCopies

        copies = CephCopies(self._options, self._store, self.service.feed)
        while True:
            await copies.write_changes(needing())
            await asyncio.sleep(1)

    async def _expire_disks(self) -> None:
        period = min(600, max(1, self._options.detached_disk_retention / 4))
        while True:
            await asyncio.sleep(period)
            for record in list(self._store.records.values()):
                await self.service.snapshots.expire(record)
                try:
                    await self.service.drivers.local.expire(record.id, self._store.records)
                except OSError as error:
                    log.warning("a detached disk can't be deleted", cause=describe(error))


def _check_cpu_model(host: Host, capabilities: str) -> None:
    """Otherwise no guest that stops would start again."""
    try:
        check_capabilities(Platform(cpu_model=host.cpu_model), host.architecture, capabilities)
    except Invalid as error:
        raise Fatal(f"--cpu-model: {error}") from None
