"""What is asked of a running guest's disks, for snapshots."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import TypeVar

import libvirt

from poollet.base.errors import describe
from poollet.runtime.domain.markup import tag, text_of
from poollet.runtime.domain.observed import DefinedDisk
from poollet.runtime.hypervisor.connections import Connections
from poollet.runtime.hypervisor.errors import Declined, quietly

T = TypeVar("T")

_TO_OUR_FILES = (
    libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_DISK_ONLY
    | libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_ATOMIC
    | libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_REUSE_EXT
    | libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_NO_METADATA
)
_AGENT_TIMEOUT = 20  # seconds; it flushes all file systems first
# The codes for an agent that has answered with an error. Newer libvirt has one of its own.
_SET_BY_THE_AGENT = (libvirt.VIR_ERR_INTERNAL_ERROR, 113)


class Merge(Enum):
    """The state of a disk's block job."""

    NONE = auto()
    COPYING = auto()
    CAUGHT_UP = auto()  # a top layer's copy follows the guest, until `pivot`


class LiveDisks:
    """External snapshots, block commits and block pulls of one guest."""

    def __init__(self, hypervisor: Connections, machine_id: str) -> None:
        self._hypervisor = hypervisor
        self._id = machine_id

    async def switch(self, new_tops: Mapping[str, str], disks: Sequence[DefinedDisk]) -> None:
        """At one instant, each of those targets goes on in its overlay."""
        entries = []
        for disk in disks:
            if file := new_tops.get(disk.target):
                overlay = tag("driver", type="qcow2"), tag("source", file=file)
                entries.append(tag("disk", *overlay, name=disk.target, snapshot="external"))
            else:
                entries.append(tag("disk", name=disk.target, snapshot="no"))
        xml = text_of(tag("domainsnapshot", tag("disks", *entries)))
        await self._call(lambda subject: subject.snapshotCreateXML(xml, _TO_OUR_FILES))

    async def start_merge(self, target: str, layer: str, parent: str, *, is_top: bool) -> None:
        flags = libvirt.VIR_DOMAIN_BLOCK_COMMIT_RELATIVE
        if is_top:
            flags |= libvirt.VIR_DOMAIN_BLOCK_COMMIT_ACTIVE
        await self._call(lambda subject: subject.blockCommit(target, parent, layer, 0, flags))

    async def start_pull(self, target: str, base: str) -> None:
        """The top takes over the data of all layers above `base`, or of all."""
        flags = libvirt.VIR_DOMAIN_BLOCK_REBASE_RELATIVE if base else 0
        await self._call(lambda subject: subject.blockRebase(target, base or None, 0, flags))

    async def merge_of(self, target: str) -> Merge:
        job = await self._call(lambda subject: subject.blockJobInfo(target, 0))
        if not job:
            return Merge.NONE
        is_of_the_top = job["type"] == libvirt.VIR_DOMAIN_BLOCK_JOB_TYPE_ACTIVE_COMMIT
        # libvirt shows the two as equal only once the job is ready.
        return Merge.CAUGHT_UP if is_of_the_top and job["cur"] == job["end"] else Merge.COPYING

    async def pivot(self, target: str) -> None:
        pivot = libvirt.VIR_DOMAIN_BLOCK_JOB_ABORT_PIVOT
        await self._call(lambda subject: subject.blockJobAbort(target, pivot))

    async def abort_merge(self, target: str) -> None:
        def work(subject: libvirt.virDomain) -> None:
            quietly(subject.blockJobAbort, target, 0)  # it may just have ended

        await self._call(work)

    async def pause(self) -> None:
        await self._call(lambda subject: subject.suspend())

    async def freeze(self) -> None:
        """After any failure but `Declined`, the guest may be frozen, now or later."""

        def work(subject: libvirt.virDomain) -> None:
            subject.agentSetResponseTimeout(_AGENT_TIMEOUT)
            try:
                subject.fsFreeze()
            except libvirt.libvirtError as error:
                has_answered = error.get_error_code() in _SET_BY_THE_AGENT
                if has_answered and subject.connect().isAlive():
                    raise Declined(describe(error)) from None
                raise

        await self._call(work)

    async def thaw(self) -> None:
        await self._call(lambda subject: subject.fsThaw())

    async def _call(self, work: Callable[[libvirt.virDomain], T]) -> T:
        return await self._hypervisor.call(
            lambda connection: work(connection.lookupByUUIDString(self._id)), self._id, deadline=60
        )
