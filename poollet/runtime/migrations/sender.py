"""The source's part in a migration, from top to bottom."""

import asyncio
import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import structlog
from msgspec.structs import replace

from iri.migrations import Stage
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient
from poollet.base.options import Endpoint
from poollet.base.tasks import background, in_thread
from poollet.runtime.domain.observed import Observed
from poollet.runtime.host.layout import tpm_files
from poollet.runtime.host.serial_log import output_after
from poollet.runtime.hypervisor import LibvirtFailure
from poollet.runtime.hypervisor.migration import Phases
from poollet.runtime.migrations import relay, transport, vm_files
from poollet.runtime.migrations.file_transfer import send_files
from poollet.runtime.migrations.link import Link, LinkLost, Pace, RefusedByTarget
from poollet.runtime.migrations.messages import (
    Accepted,
    Arrived,
    Begin,
    Channel,
    Finish,
    Hello,
    Offer,
    Prepared,
)
from poollet.runtime.migrations.offer import offer_of
from poollet.runtime.migrations.parts import Parts
from poollet.runtime.migrations.session import RENDEZVOUS, Session, deadline
from poollet.runtime.model.migration import Migration
from poollet.runtime.model.record import Record

log = structlog.get_logger()

_HOLES_ARE_QUICKER = 256  # times
_MOST_SERIAL_OUTPUT = 256 << 10  # it crosses while the guest is paused
# In seconds.
_TO_COME_TO_REST = 20
_FOR_AN_ANSWER = 300  # the target may have to start a QEMU, or to sync large files
_LOOK_EVERY = 0.02
_PROGRESS_EVERY = 0.5


class Sender(Session):
    """The session of a VM that goes."""

    DIRECTION = "out"

    def __init__(
        self, parts: Parts, pace: Pace, ref: extension.MigrationRef, *, cold: bool, dry_run: bool
    ) -> None:
        super().__init__(parts, pace, ref)
        self._is_cold = cold
        self._is_dry_run = dry_run
        self._keys = transport.Keys(ref.id)
        self._target: asyncio.Future[tuple[Endpoint, str]] = asyncio.Future()
        self._target_may_have_it = False
        self._target_has_it = False
        self.report.certificate = self._keys.certificate

    def send_to(self, target: Endpoint, certificate: str) -> None:
        if not self._target.done():
            self._target.set_result((target, certificate))

    async def work(self) -> None:
        record = await self._at_rest()
        seen = await self.guest.observe()
        is_live = seen.active and not self._is_cold
        offer = await offer_of(
            self.parts, record, seen, is_live=is_live, is_dry_run=self._is_dry_run
        )
        with contextlib.closing(await self._meet_target()) as link:
            accepted = await self._make_offer(link, offer)
            if not self._is_dry_run:
                await self._send_in_time(link, offer, accepted, record, seen)
        self.report.has_succeeded = True

    def afterwards(self, migration: Migration) -> Migration:
        if self._target_has_it:
            return replace(migration, stage=Stage.LEFT)
        if self._target_may_have_it:
            return replace(migration, stage=Stage.UNDECIDED)
        return replace(migration, stage=Stage.STAYING)

    async def _at_rest(self) -> Record:
        """The record, once the VM has all that was asked for before."""
        unfinished = ""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_TO_COME_TO_REST):
                while unfinished := self.parts.unfinished_work(self._record):
                    await asyncio.sleep(_LOOK_EVERY)
        if unfinished:
            raise Transient(f"it can't move as it is: {unfinished}")
        return self._record

    async def _meet_target(self) -> Link:
        async with deadline(RENDEZVOUS, "the target did not get ready"):
            await self._target
        try:
            return await self._dial("control")
        except LinkLost:
            self.report.is_targets_fault = True
            raise

    async def _make_offer(self, link: Link, offer: Offer) -> Accepted:
        await link.send(offer)
        try:
            async with deadline(_FOR_AN_ANSWER, "the target does not answer"):
                return await link.receive(Accepted)
        except RefusedByTarget:
            self.report.is_targets_fault = True
            raise

    async def _send_in_time(
        self, link: Link, offer: Offer, accepted: Accepted, record: Record, seen: Observed
    ) -> None:
        images = [vm_files.image_files(self.files, offer.disks, d) for d in accepted.missing_images]
        size = offer.bytes_used + (record.hardware.memory if offer.running else 0)
        for batch in images:
            size += await in_thread(vm_files.bytes_used, batch)
        self.report.bytes_total = size
        seconds = self._time_for(offer, size, has_to_stop=seen.active and not offer.running)
        too_slow = (
            f"it was not through within {seconds:.0f} s: "
            "raise --migration-bandwidth or --migration-time-per-gib"
        )
        if offer.running:
            too_slow += ". A guest that writes faster than the link carries can go --cold"
        async with deadline(seconds, too_slow):
            for batch in images:
                await send_files(link, batch, self._carried)
            await self._start_copying(offer)
            if offer.running:
                await self._send_live(link, record, seen)
            else:
                await self._send_cold(link)

    def _time_for(self, offer: Offer, size: int, *, has_to_stop: bool) -> float:
        options = self.parts.options
        # QEMU also passes over what a disk does not use.
        holes = sum(disk.size for disk in offer.disks) // _HOLES_ARE_QUICKER if offer.running else 0
        seconds = options.migration_time_per_gib * max(1, (size + holes) / 2**30)
        return seconds + (options.gc_vm_graceful_shutdown_timeout if has_to_stop else 0)

    async def _start_copying(self, offer: Offer) -> None:
        def copying(migration: Migration) -> Migration:
            if not offer.running:
                return replace(migration, stage=Stage.COPYING)
            is_paused = offer.running.is_paused_by_user
            return replace(
                migration, stage=Stage.COPYING, is_live=True, is_paused_by_user=is_paused
            )

        await self.parts.change_migration(self.machine_id, self.id, copying)

    async def _send_cold(self, link: Link) -> None:
        while (await self.guest.observe()).active:  # the loop shuts it down
            await asyncio.sleep(_PROGRESS_EVERY)
        await self._send_own_files(link, besides=())
        tpm_dir = self.parts.options.libvirt_tpm_dir
        tpm = await in_thread(tpm_files, tpm_dir, self.machine_id)
        await send_files(link, tpm, self._carried)
        await self.enter(Stage.SWITCHING)
        await self._hand_over(link, Finish(cookie=b""))

    async def _send_live(self, link: Link, record: Record, seen: Observed) -> None:
        local = {device.alias for device in record.wanted if device.is_local_disk}
        mirrored = [disk for disk in seen.live_disks if disk.alias in local]
        targets = [disk.target for disk in mirrored]
        sent = await self._send_own_files(link, besides=[Path(disk.source) for disk in mirrored])
        await self.enter(Stage.SWITCHING)
        async with self.socket_places() as sockets:
            phases = Phases(self.parts.hypervisor.uri, self.machine_id, sockets, targets)
            with contextlib.closing(phases):
                xml, cookie = await phases.begin()
                await link.send(Begin(xml, cookie, targets))
                prepared = await link.receive(Prepared)
                async with relay.taking_from_qemu(sockets, self._dial, self.pace):
                    async with background(self._follow_progress()):
                        cookie = await phases.perform(prepared.cookie)
                    output = await self._serial_output_after(sent.get(self.serial_log))
                    await self._hand_over(link, Finish(cookie, output))
                with contextlib.suppress(LibvirtFailure):  # the loop ends that QEMU otherwise
                    await phases.confirm()

    async def _send_own_files(
        self, link: Link, besides: Iterable[Path]
    ) -> dict[Path, os.stat_result]:
        batch = await in_thread(vm_files.own_files, self.files, self.serial_log, set(besides))
        return await send_files(link, batch, self._carried)

    async def _serial_output_after(self, sent: os.stat_result | None) -> bytes:
        if not sent:
            return b""
        return (await in_thread(output_after, self.serial_log, sent))[-_MOST_SERIAL_OUTPUT:]

    async def _hand_over(self, link: Link, finish: Finish) -> None:
        self._target_may_have_it = True
        await link.send(finish)
        log.info("all is copied, and the target is told to take over")
        try:
            await link.receive(Arrived)
        except RefusedByTarget:
            self._target_may_have_it = False
            raise
        self._target_has_it = True
        self.report.bytes_done = self.report.bytes_total
        log.info("the VM has left")

    async def _follow_progress(self) -> None:
        sent_as_files = self.report.bytes_done
        while True:
            await asyncio.sleep(_PROGRESS_EVERY)
            with contextlib.suppress(LibvirtFailure):
                done, total = await self.guest.job_progress()
                self.report.bytes_done = sent_as_files + done
                self.report.bytes_total = max(self.report.bytes_total, sent_as_files + total)

    async def _dial(self, channel: Channel) -> Link:
        link = await transport.dial(self._keys, *self._target.result())
        await link.send(Hello(channel))
        return link

    async def _carried(self, count: int) -> None:
        self.report.bytes_done += count
        await self.pace.carry(count, self.DIRECTION, "files")

    @property
    def _record(self) -> Record:
        return self.parts.store.get(self.machine_id)
