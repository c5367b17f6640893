"""What is asked of one domain."""

import contextlib
import io
import socket
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import Any, TypeVar

import libvirt

from poollet.base.errors import describe
from poollet.base.tasks import in_thread
from poollet.runtime.domain.observed import DefinedDisk, Observed, State, observed
from poollet.runtime.hypervisor import monitor
from poollet.runtime.hypervisor.commands import Commands
from poollet.runtime.hypervisor.connections import Connections
from poollet.runtime.hypervisor.errors import (
    AlreadyUnplugging,
    Declined,
    Missing,
    quietly,
)
from poollet.runtime.hypervisor.live_disks import LiveDisks
from poollet.runtime.hypervisor.serial_port import SerialPort
from poollet.runtime.model.hardware import Size

T = TypeVar("T")
_STATISTICS = (
    libvirt.VIR_DOMAIN_STATS_CPU_TOTAL
    | libvirt.VIR_DOMAIN_STATS_BALLOON
    | libvirt.VIR_DOMAIN_STATS_BLOCK
    | libvirt.VIR_DOMAIN_STATS_INTERFACE
)
_WITH_ALL_THAT_LIBVIRT_KEEPS = (
    libvirt.VIR_DOMAIN_UNDEFINE_NVRAM
    | libvirt.VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
    | libvirt.VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA
    | libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
)
# In seconds.
_AGENT_TIMEOUT = 5
_MEMORY_PERIOD = 2
_LIVE = libvirt.VIR_DOMAIN_AFFECT_LIVE
_ENDING = (libvirt.VIR_DOMAIN_SHUTDOWN, libvirt.VIR_DOMAIN_SHUTOFF)


class Guest:
    """One domain, by its UUID."""

    def __init__(self, hypervisor: Connections, machine_id: str) -> None:
        self._hypervisor = hypervisor
        self._id = machine_id
        self.disks = LiveDisks(hypervisor, machine_id)
        self.commands = Commands(hypervisor, machine_id)

    async def _call(self, work: Callable[[libvirt.virDomain], T], deadline: float = 30) -> T:
        return await self._hypervisor.call(
            lambda connection: work(connection.lookupByUUIDString(self._id)), self._id, deadline
        )

    async def observe(self, unconfirmed_hot_plugs: Collection[str] = ()) -> Observed:
        """Looks at the domain. QEMU itself is asked for the devices whose plug is unconfirmed."""

        def look(subject: libvirt.virDomain, in_qemu: Collection[str] = ()) -> Observed:
            state = _state(*subject.state())
            live = subject.XMLDesc() if state is not State.OFF else None
            config = subject.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE)
            return observed(state, live, config, in_qemu)

        def work(subject: libvirt.virDomain) -> Observed:
            seen = look(subject)
            if seen.active and not seen.live.issuperset(unconfirmed_hot_plugs):
                return look(subject, monitor.aliases(subject).intersection(unconfirmed_hot_plugs))
            return seen

        try:
            return await self._call(work)
        except Missing:
            return Observed()

    async def define(self, xml: str, over: Sequence[DefinedDisk] = ()) -> None:
        """Does nothing if the domain no longer has the disks that it is to be defined `over`.

        libvirt can't check and define in one call, so the two follow each other at once.
        """

        def work(connection: libvirt.virConnect) -> None:
            if over:
                subject = connection.lookupByUUIDString(self._id)
                stored = subject.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE)
                if observed(State.OFF, None, stored).disks != tuple(over):
                    return
            connection.defineXML(xml)

        await self._hypervisor.call(work, self._id)

    async def undefine(self) -> None:
        await self._call(lambda subject: subject.undefineFlags(_WITH_ALL_THAT_LIBVIRT_KEEPS))

    async def start(self) -> None:
        await self._call(lambda subject: subject.create(), deadline=300)

    async def resume(self) -> None:
        await self._call(lambda subject: subject.resume())

    async def wake_up(self) -> None:
        await self._call(lambda subject: subject.pMWakeup())

    async def shut_down(self, *, by_agent: bool) -> None:
        def work(subject: libvirt.virDomain) -> None:
            if by_agent:
                # An agent that obeys goes away without an answer, which libvirt calls an error.
                quietly(subject.shutdownFlags, libvirt.VIR_DOMAIN_SHUTDOWN_GUEST_AGENT)
                return
            try:
                subject.shutdownFlags(libvirt.VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN)
            except libvirt.libvirtError:
                if subject.state()[0] not in _ENDING:
                    raise

        await self._call(work)

    async def cut_power(self) -> None:
        def work(subject: libvirt.virDomain) -> None:
            try:
                subject.destroy()
            except libvirt.libvirtError:
                if subject.isActive():
                    raise

        await self._call(work, deadline=60)

    async def plug(self, xml: str) -> None:
        """Hot-plugs a device. After any failure but `Declined`, QEMU may have it, or parts."""
        await self._hot_plug(lambda subject: subject.attachDeviceFlags(xml, _LIVE))

    async def set_cpus(self, count: int) -> None:
        await self._hot_plug(lambda subject: subject.setVcpusFlags(count, _LIVE))

    async def _hot_plug(self, change: Callable[[libvirt.virDomain], object]) -> None:
        def work(subject: libvirt.virDomain) -> None:
            try:
                change(subject)
            except libvirt.libvirtError as error:
                if subject.connect().isAlive():
                    raise Declined(describe(error)) from None
                raise

        await self._call(work, deadline=60)

    async def size_in_use(self) -> Size:
        """The CPUs that have run, and the memory that the guest's balloon driver last told."""

        def work(subject: libvirt.virDomain) -> Size:
            subject.setMemoryStatsPeriod(_MEMORY_PERIOD, libvirt.VIR_DOMAIN_AFFECT_LIVE)
            groups = libvirt.VIR_DOMAIN_STATS_VCPU | libvirt.VIR_DOMAIN_STATS_BALLOON
            figures = subject.connect().domainListGetStats([subject], groups)[0][1]

            def has_run(cpu: int) -> bool:
                exits = figures.get(f"vcpu.{cpu}.exits.sum")  # only KVM counts them
                return bool(figures.get(f"vcpu.{cpu}.time") if exits is None else exits)

            cpus = sum(map(has_run, range(figures["vcpu.maximum"])))
            return Size(cpus, figures.get("balloon.available", 0) << 10)

        return await self._call(work)

    async def ask_to_unplug(self, alias: str, *, only_in_qemu: bool) -> None:
        """Asks the guest to let go of a device. Only the next look tells that it has."""
        live = libvirt.VIR_DOMAIN_AFFECT_LIVE
        with contextlib.suppress(AlreadyUnplugging):
            if only_in_qemu:
                await self._call(lambda subject: monitor.ask_to_unplug(subject, alias))
            else:
                await self._call(lambda subject: subject.detachDeviceAlias(alias, live))

    async def change_medium(self, xml: str) -> None:
        """Also if the guest has locked the tray."""
        flags = libvirt.VIR_DOMAIN_AFFECT_LIVE | libvirt.VIR_DOMAIN_DEVICE_MODIFY_FORCE
        await self._call(lambda subject: subject.updateDeviceFlags(xml, flags), deadline=60)

    async def open_screen(self) -> socket.socket:
        """A socket on which QEMU speaks VNC. libvirt's rights stand in for a password."""
        skip_password = libvirt.VIR_DOMAIN_OPEN_GRAPHICS_SKIPAUTH
        return await self._call(
            lambda subject: socket.socket(fileno=subject.openGraphicsFD(0, skip_password))
        )

    async def screenshot(self) -> bytes:
        def work(subject: libvirt.virDomain) -> bytes:
            stream = subject.connect().newStream()
            subject.screenshot(stream, 0)
            picture = io.BytesIO()
            stream.recvAll(lambda _stream, data, _: picture.write(data), None)
            stream.finish()
            return picture.getvalue()

        return await self._call(work)

    async def addresses_by_agent(self) -> list[str]:
        """What the guest says. A guest that is slow to say it holds up no other call."""

        def work(connection: libvirt.virConnect) -> list[str]:
            subject = connection.lookupByUUIDString(self._id)
            subject.agentSetResponseTimeout(_AGENT_TIMEOUT)
            nics = subject.interfaceAddresses(libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_AGENT)
            return [each["addr"] for nic in nics.values() for each in nic["addrs"] or ()]

        return await self._hypervisor.call(work, f"agent of {self._id}")

    async def drop_from_definition(self, alias: str) -> None:
        stored = libvirt.VIR_DOMAIN_AFFECT_CONFIG
        await self._call(lambda subject: subject.detachDeviceAlias(alias, stored))

    async def clear_remains(self, alias: str) -> None:
        """Closes what QEMU has opened for a hot-plug that never reached the guest."""
        await self._call(lambda subject: monitor.close_backends(subject, alias))

    @contextlib.asynccontextmanager
    async def serial_port(self) -> AsyncIterator[SerialPort]:
        port = SerialPort()
        try:
            await in_thread(lambda: port.open(self._hypervisor.uri, self._id))
            yield port
        finally:
            await in_thread(port.close)

    async def statistics(self) -> dict[str, Any]:
        def work(connection: libvirt.virConnect) -> dict[str, Any]:
            subject = connection.lookupByUUIDString(self._id)
            at_once = libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT
            return dict(connection.domainListGetStats([subject], _STATISTICS, at_once)[0][1])

        return await self._hypervisor.call(work, f"statistics of {self._id}", deadline=0.4)

    async def live_xml(self) -> str:
        return str(await self._call(lambda subject: subject.XMLDesc()))

    async def job_progress(self) -> tuple[int, int]:
        """The bytes that a migration has done, and has to do in all."""
        figures = await self._call(lambda subject: subject.jobStats())
        total = figures.get("data_total", 0)
        return total - figures.get("data_remaining", 0), total

    async def abort_job(self) -> bool:
        """Asks libvirt to end a migration. Gives False if it has none."""

        def work(subject: libvirt.virDomain) -> bool:
            if not subject.isActive() or subject.jobInfo()[0] == libvirt.VIR_DOMAIN_JOB_NONE:
                return False
            quietly(subject.abortJob)
            return True

        return await self._call(work)

    async def disk_size(self, target: str) -> int:
        return int((await self._call(lambda subject: subject.blockInfo(target)))[0])

    async def resize(self, target: str, size: int, header: int = 0) -> None:
        """Grows a disk in use, so that the guest sees `size`: at least `header` more than now.

        Older librbd counts an encrypted image's header in the size that it is given, and newer
        adds it. Only the result tells which one QEMU has loaded, so the smaller size goes first.
        """

        def work(subject: libvirt.virDomain) -> None:
            in_bytes = libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES
            subject.blockResize(target, size, in_bytes)
            if header and subject.blockInfo(target)[0] < size:
                subject.blockResize(target, size + header, in_bytes)

        await self._call(work)


def _state(state: int, reason: int) -> State:
    if state == libvirt.VIR_DOMAIN_SHUTOFF:
        return State.OFF
    if state == libvirt.VIR_DOMAIN_PMSUSPENDED:
        return State.ASLEEP
    if state == libvirt.VIR_DOMAIN_PAUSED and reason == libvirt.VIR_DOMAIN_PAUSED_IOERROR:
        return State.PAUSED_BY_IO_ERROR
    if state == libvirt.VIR_DOMAIN_PAUSED and reason == libvirt.VIR_DOMAIN_PAUSED_USER:
        return State.PAUSED_BY_USER
    if state != libvirt.VIR_DOMAIN_RUNNING:
        return State.PAUSED
    return State.RUNNING
