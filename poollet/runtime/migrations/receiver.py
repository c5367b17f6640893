"""The target's part in a migration, from top to bottom."""

import asyncio
import contextlib
import functools

import structlog

from iri.images import parse_image
from iri.migrations import Stage
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient
from poollet.base.files import inside
from poollet.base.tasks import in_thread, to_its_end
from poollet.images.cache import Image, ImageCache
from poollet.runtime.devices.volumes.disk_folder import DiskFolder
from poollet.runtime.domain.arriving import arriving_xml
from poollet.runtime.domain.definition import define
from poollet.runtime.host.serial_log import append
from poollet.runtime.hypervisor import LibvirtFailure
from poollet.runtime.hypervisor.migration import Phases, Sockets
from poollet.runtime.migrations import relay, vm_files
from poollet.runtime.migrations.admission import admit
from poollet.runtime.migrations.file_transfer import receive_files
from poollet.runtime.migrations.link import Link, LinkLost, Pace
from poollet.runtime.migrations.messages import (
    Accepted,
    Arrived,
    Begin,
    Finish,
    Hello,
    Offer,
    Prepared,
    Refusal,
)
from poollet.runtime.migrations.parts import Parts
from poollet.runtime.migrations.session import RENDEZVOUS, Session, deadline
from poollet.runtime.migrations.transport import Listener
from poollet.runtime.migrations.validation import check_files
from poollet.runtime.model.device import Device
from poollet.runtime.model.migration import Migration
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record

log = structlog.get_logger()

_FOR_THE_REASON = 15  # seconds
_TRIES_FOR_FILTERS = 5


class Receiver(Session):
    """The session of a VM that comes."""

    DIRECTION = "in"

    def __init__(
        self,
        parts: Parts,
        pace: Pace,
        ref: extension.MigrationRef,
        listener: Listener,
        expected: extension.Expected,
    ) -> None:
        super().__init__(parts, pace, ref)
        self._expected = expected
        self._images: dict[str, Image] = {}  # ours, by the source's digests
        self._listener = listener
        self._control: asyncio.Queue[Link] = asyncio.Queue()
        self._link: Link | None = None
        self._sockets: Sockets | None = None
        self._carriers: set[asyncio.Task[None]] = set()
        self._prepared_devices: dict[Device, PreparedDevice] = {}

    async def listen_for(self, certificate: str) -> None:
        ours, port = await self._listener.expect(certificate, self._accept)
        self.report.certificate = ours
        self.report.port = port

    async def work(self) -> None:
        async with deadline(RENDEZVOUS, "the source did not connect"):
            link = self._link = await self._control.get()
            offer = await link.receive(Offer)
        record = await admit(self.parts, self.report.ref, offer, self._expected)
        await self._prepare_connections(record)
        missing = await self._find_images(record, offer)
        await link.send(Accepted([image.digest for image in missing]))
        if not offer.is_dry_run:
            for image, cache in missing.items():
                await self._receive_image(link, image, cache)
            await self._receive_own_files(link, offer)
            definition = await self._define(record)
            if offer.running:
                await self._receive_live(link, offer, definition)
            else:
                await self._receive_cold(link)
        self.report.has_succeeded = True

    def afterwards(self, migration: Migration) -> Migration:
        return migration.interrupted()

    async def wind_down(self) -> None:
        self._listener.forget(self._accept)
        for carrier in self._carriers:
            carrier.cancel()
        if not self._link:
            return
        record = self.parts.store.records.get(self.machine_id)
        has_arrived = record is not None and record.arrived_by == self.id
        with contextlib.closing(self._link), contextlib.suppress(LinkLost, TimeoutError):
            async with asyncio.timeout(_FOR_THE_REASON):
                if has_arrived:
                    await self._link.send(Arrived())
                elif self.report.problem:
                    await self._link.send(Refusal(self.report.problem))

    async def _accept(self, link: Link) -> None:
        try:
            channel = (await link.receive(Hello)).channel
        except Transient:
            link.close()
            return
        if channel == "control":
            self._control.put_nowait(link)
        elif self._sockets:
            carrying = relay.give_to_qemu(link, self._sockets, channel, self.pace)
            self._carriers.add(asyncio.create_task(carrying))
        else:
            link.close()

    async def _prepare_connections(self, record: Record) -> None:
        """Its NICs and remote volumes, whose problems must show before anything is copied."""
        for device in record.devices:
            if not device.is_local_disk:
                driver = self.parts.drivers.of(device)
                try:
                    self._prepared_devices[device] = await driver.prepare(record, device)
                    await driver.check_reachable(record, device)
                except Transient as error:
                    raise Transient(f"{device}: {error}") from None

    async def _find_images(self, record: Record, offer: Offer) -> dict[Image, ImageCache]:
        """Gives those that must cross, each with the cache that it belongs in."""
        names = {
            DiskFolder.of(self.files, each).path.name: parse_image(name)
            for each in record.devices
            if each.is_local_disk and (name := each.volume.local_disk.image.image)
        }
        missing = {}
        for disk in offer.disks:
            if theirs := disk.facts.image:
                cache = self.parts.tenants.cache_for(record.namespace, names.get(disk.folder))
                if ours := await in_thread(vm_files.cached_image, disk, cache):
                    self._images[theirs.digest] = ours
                else:
                    missing[theirs] = cache
        return missing

    async def _receive_image(self, link: Link, image: Image, cache: ImageCache) -> None:
        async with cache.draft() as draft:
            await receive_files(link, functools.partial(inside, draft), self._carried)
            self._images[image.digest] = await in_thread(vm_files.keep_image, draft, image, cache)

    async def _receive_own_files(self, link: Link, offer: Offer) -> None:
        cache = ImageCache(self.parts.options)
        await to_its_end(
            in_thread(vm_files.make_blank_disks, offer, self.files, self._images, cache)
        )
        await receive_files(
            link, lambda name: vm_files.place_of(name, self.files, self.serial_log), self._carried
        )
        await in_thread(check_files, self.files)
        await to_its_end(in_thread(vm_files.make_blank_tops, offer, self.files))

    async def _define(self, record: Record) -> str:
        """First, or libvirt would delete the TPM's state when the guest stops."""
        devices = [*record.wanted, *record.cdroms]
        for device in devices:
            if device not in self._prepared_devices:
                self._prepared_devices[device] = await self.parts.drivers.of(device).prepare(
                    record, device
                )
        prepared_devices = {device: self._prepared_devices[device] for device in devices}
        definition = define(record, prepared_devices, self.parts.inventory.host(), self.files)
        await to_its_end(self.guest.define(definition.xml))
        return definition.xml

    async def _receive_cold(self, link: Link) -> None:
        tpm_folder = self.parts.options.libvirt_tpm_dir / self.machine_id
        await receive_files(link, functools.partial(inside, tpm_folder), self._carried)
        await link.receive(Finish)
        await self._arrive()

    async def _receive_live(self, link: Link, offer: Offer, definition: str) -> None:
        assert offer.running
        begin = await link.receive(Begin)
        xml = arriving_xml(definition, begin.xml)
        async with self.socket_places() as self._sockets:
            phases = Phases(self.parts.hypervisor.uri, self.machine_id, self._sockets, begin.disks)
            with contextlib.closing(phases):
                cookie = await _prepare(phases, xml, begin.cookie)
                await self._await_devices()
                await link.send(Prepared(cookie))
                finish = await link.receive(Finish)
                if finish.serial_output:
                    await in_thread(append, self.serial_log, finish.serial_output)
                await phases.finish(finish.cookie)
                await self._arrive()
                if not offer.running.is_paused_by_user:
                    with contextlib.suppress(LibvirtFailure):  # the loop tries again
                        await self.guest.resume()
        record = self.parts.store.get(self.machine_id)
        for device in record.wanted:
            await self.parts.drivers.of(device).in_use(record, device)

    async def _await_devices(self) -> None:
        record = self.parts.store.get(self.machine_id)
        for device in record.wanted:
            try:
                await self.parts.drivers.of(device).before_arrival(record, device)
            except Transient as error:
                raise Transient(f"{device}: {error}") from None

    async def _arrive(self) -> None:
        """The point of no return."""
        await self.enter(Stage.ARRIVED)
        log.info("the VM has arrived")

    async def _carried(self, count: int) -> None:
        await self.pace.carry(count, self.DIRECTION, "files")


async def _prepare(phases: Phases, xml: str, cookie: bytes) -> bytes:
    """ebtables may fail when any program changes the host's firewall at the same moment."""
    for _ in range(_TRIES_FOR_FILTERS - 1):
        try:
            return await phases.prepare(xml, cookie)
        except LibvirtFailure as error:
            if "ebtables" not in str(error):
                raise
            log.info("its NIC's filter is tried again", cause=str(error))
    return await phases.prepare(xml, cookie)
