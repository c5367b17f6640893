"""Copies a source's files to this host, and makes the Machine that takes them."""

import asyncio
import contextlib
import os
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path

from iri.snapshots import SnapshotStage
from poollet.api.compute import Machine
from poollet.api.meta import Key
from poollet.base.errors import Fatal, Transient
from poollet.base.files import draft_dir_in_thread, make_dir, sync
from poollet.base.tasks import in_thread
from poollet.client.data.restore import make_machine
from poollet.client.launching.plan import Plan
from poollet.client.session import Session
from poollet.images.cancellation import Cancellation
from poollet.images.fetching.saving import Progress
from poollet.importing.disks import copy_disk
from poollet.importing.firmware import FirmwareState
from poollet.importing.plan import disk_names, nic_names
from poollet.importing.source import SourceDisk, SourceVm
from poollet.runtime.devices.volumes.disk_folder import Disk, DiskFolder
from poollet.runtime.model.snapshot import Snapshot, SnapshotDisk
from poollet.runtime.restores import imports
from poollet.runtime.snapshots import sharing, snapshot_folder

_BLOCK = 4096


async def require_acceptable(session: Session, plan: Plan) -> None:
    """Before hours of copying: whether the API and a quota would take the Machine."""
    await session.kube.create(plan.own[0], dry_run=True)  # its profile, which tells of our rights
    if all(each.key.namespace for each in plan.shared):  # a quota can't count a class that is new
        await session.kube.create(plan.machine, dry_run=True)


async def bring_over(
    session: Session,
    vm: SourceVm,
    state: FirmwareState,
    key: Key,
    state_dir: Path,
    planned: Callable[[], Awaitable[Plan]],
    timeout: float,
) -> Machine:
    """`planned` is asked once all sizes are known."""
    import_id = uuid.uuid4()
    async with draft_dir_in_thread(imports.imports_dir(state_dir)) as draft:
        folder = await in_thread(make_dir, draft / str(import_id))
        disks = []
        for name, disk in disk_names(vm).items():

            def progress(what: str, done: int, total: int, label: str = disk.label) -> None:
                share = f"{done * 20 // total * 5}%" if total else f"{done >> 30} GiB"
                session.progress.update(key.name, f"{what} disk {label}: {share}")

            place = sharing.disk_in(folder, SnapshotDisk(name=name, short_name=name))
            await _copy(disk, place, progress)
            disks.append(SnapshotDisk(name=name, short_name=name, size=disk.size))
        snapshot = Snapshot(
            id=str(import_id),
            name="import",
            stage=SnapshotStage.READY,
            disks=tuple(disks),
            firmware=state.firmware,
            has_tpm=vm.has_tpm,
        )
        await in_thread(snapshot_folder.fill, folder, snapshot, state.files)
        macs = {name: nic.mac for name, nic in nic_names(vm).items() if nic.mac}
        await in_thread(imports.describe, folder, str(key), imports.Identity(macs, vm.smbios_uuid))
        return await make_machine(session, key, import_id, lambda _: planned(), timeout)


async def _copy(disk: SourceDisk, place: DiskFolder, progress: Progress) -> None:
    cancellation = Cancellation()
    target = place.path / Disk("raw").file

    def copy() -> None:
        make_dir(place.path)
        target.touch(0o600)
        if disk.file:
            copy_disk(disk.file, target, progress, cancellation)
        # QEMU writes past the host's cache only to whole blocks.
        disk.size = -(-max(disk.size, target.stat().st_size) // _BLOCK) * _BLOCK
        os.truncate(target, disk.size)
        target.chmod(0o600)
        sync(target)
        place.describe(Disk("raw"))

    copying = asyncio.ensure_future(in_thread(copy))
    try:
        await asyncio.shield(copying)
    finally:  # so that nothing writes to the draft while it is removed
        cancellation.cancel("it is given up")
        with contextlib.suppress(Fatal, Transient, OSError):
            await copying
