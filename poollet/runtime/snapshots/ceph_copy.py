"""Keeps in Ceph what a VM there has on its host: UEFI variables, TPM state and snapshots' facts.

It is in the metadata of the VM's first image, and so ends with that. Format 1 is MessagePack,
compressed, as a Fernet token. The key follows from the Volume's own keys, so that rbd's command
line and a clone's metadata show nothing.
"""

import base64
import hashlib
import lzma
from pathlib import Path

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from msgspec.structs import replace

from iri.snapshots import SnapshotStage
from poollet.base.errors import Lasting, Transient, describe
from poollet.base.files import draft_dir, files_under
from poollet.base.tasks import in_thread
from poollet.ceph.image import RbdImage, snapshot_name
from poollet.runtime.devices.volumes.ceph_clients import is_taken_over
from poollet.runtime.host.firmware import is_installed
from poollet.runtime.host.layout import MachineFiles, tpm_files
from poollet.runtime.model.hardware import Firmware
from poollet.runtime.model.ownership import is_orphaned
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Snapshot
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.snapshots import snapshot_folder
from poollet.runtime.snapshots.disks import ceph_image_of
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext

_PREFIX = "poollet.state-1."  # and the VM's ID, a dot, and a snapshot's ID or the next
_PRESENT = "present"
_LONGEST_NOTE = 130_000  # Linux takes no longer argument
_AFTER_A_FAILURE = 30  # rounds


class _Copy(msgspec.Struct):
    files: dict[str, bytes]  # as a snapshot's folder has them
    firmware: Firmware | None = None


class CephCopies:
    """Writes each change within about a second, and reads it all on the host that takes over."""

    def __init__(self, options: RuntimeOptions, store: Store, feed: Feed) -> None:
        self._options = options
        self._store = store
        self._feed = feed
        self._written: dict[str, object] = {}  # by VM, what told the state that Ceph has
        self._rounds_to_wait: dict[str, int] = {}

    async def write_changes(self, records: list[Record]) -> None:
        self._written = {each.id: self._written.get(each.id) for each in records}
        for record in filter(_is_at_rest, filter(_images_of, records)):
            if self._rounds_to_wait.get(record.id):
                self._rounds_to_wait[record.id] -= 1
                continue
            try:
                state = await in_thread(self._fingerprint, record)
                if state != self._written[record.id]:
                    await self._write(record)
                    self._written[record.id] = state
                self._rounds_to_wait.pop(record.id, None)
            except (Transient, OSError) as error:
                if record.id not in self._rounds_to_wait:
                    message = f"its firmware state would be lost with the host: {describe(error)}"
                    self._feed.event(record, "NotCopiedToCeph", message, warning=True)
                self._rounds_to_wait[record.id] = _AFTER_A_FAILURE

    async def read(self, vm: StepContext) -> None:
        """Into a VM that is off, and whose images no other host can write to."""
        for image in _images_of(vm.record):
            notes = _own_notes(await image.notes(), vm.record)
            if notes:
                break
        else:
            return
        in_ceph = await image.snapshots()
        for name, note in notes.items():
            copy = await in_thread(_opened, note, image, vm.record)
            if not copy:
                message = "its firmware state in Ceph can't be read, as its Volume has new keys"
                self._feed.event(vm.record, "FirmwareDiffers", message, warning=True)
            elif name == _PRESENT:
                await self._put_present(vm, copy)
            elif snapshot_name(name) in in_ceph and name not in vm.record.snapshots:
                await self._put_snapshot(vm, copy)

    async def _put_present(self, vm: StepContext, copy: _Copy) -> None:
        firmware = copy.firmware
        if firmware and vm.host.sees_firmware and not await in_thread(is_installed, firmware):
            message = f"it gets new UEFI variables, since this host lacks {firmware.code}"
            self._feed.event(vm.record, "FirmwareDiffers", message, warning=True)
            firmware = None

        def put() -> None:
            with draft_dir(vm.files.folder) as folder:
                snapshot_folder.write_files(folder, copy.files)
                if firmware:
                    snapshot_folder.put_nvram(folder, vm.files)
                if (folder / snapshot_folder.TPM).exists():
                    snapshot_folder.put_tpm(folder, vm.files, self._options.libvirt_tpm_dir)

        await in_thread(put)
        if firmware:
            await self._store.update(
                vm.record.id,
                lambda now: replace(now, hardware=replace(now.hardware, firmware=firmware)),
            )

    async def _put_snapshot(self, vm: StepContext, copy: _Copy) -> None:
        snapshot = msgspec.json.decode(copy.files[snapshot_folder.FACTS], type=Snapshot)
        await in_thread(snapshot_folder.remove, vm.files, snapshot.id)
        await in_thread(snapshot_folder.publish_files, vm.files.snapshots / snapshot.id, copy.files)
        await self._store.update(
            vm.record.id, lambda now: replace(now.with_snapshot(snapshot), has_layers=True)
        )
        self._feed.snapshot_changed(snapshot.name)

    def _fingerprint(self, record: Record) -> object:
        nvram = MachineFiles(self._options.state_dir, record.id).nvram
        paths = [nvram, *tpm_files(self._options.libvirt_tpm_dir, record.id).values()]
        times = [path.stat().st_mtime_ns for path in paths if path.exists()]
        return times, _ready_snapshots(record), _key_of(_images_of(record)[0], record)

    async def _write(self, record: Record) -> None:
        files = MachineFiles(self._options.state_dir, record.id)
        image = _images_of(record)[0]
        notes = await image.notes()
        if is_taken_over(notes, record):
            return
        own = _own_notes(notes, record)
        state = await in_thread(
            snapshot_folder.firmware_state, files, self._options.libvirt_tpm_dir
        )
        wanted = {_PRESENT: _Copy(dict(state), record.hardware.firmware)} if state else {}
        for snapshot_id in _ready_snapshots(record):
            wanted[snapshot_id] = await in_thread(_copy_of_folder, files.snapshots / snapshot_id)
        for name, copy in wanted.items():
            if copy != await in_thread(_opened, own.get(name, ""), image, record):
                note = await in_thread(_sealed, copy, image, record)
                await image.set_note(f"{_PREFIX}{record.id}.{name}", note)
        kept = {f"{_PREFIX}{record.id}.{name}" for name in (_PRESENT, *record.snapshots)}
        for key in notes:  # also those of the VM that the image, or its source, had before
            if key.startswith(_PREFIX) and key not in kept:
                await image.remove_note(key)


def _is_at_rest(record: Record) -> bool:
    is_ours = not (record.must_blocklist or record.lacks_ceph_copy or is_orphaned(record.ownership))
    is_busy = record.migration or record.restore or record.undeletes or record.deleted_at
    return is_ours and not is_busy


def _images_of(record: Record) -> list[RbdImage]:
    remote = sorted((each for each in record.wanted if each.is_remote), key=lambda each: each.rank)
    return [ceph_image_of(each) for each in remote if each.volume.connection.driver == "ceph"]


def _ready_snapshots(record: Record) -> list[str]:
    return [each.id for each in record.snapshots.values() if each.stage is SnapshotStage.READY]


def _own_notes(notes: dict[str, str], record: Record) -> dict[str, str]:
    own = f"{_PREFIX}{record.id}."
    return {key.removeprefix(own): text for key, text in notes.items() if key.startswith(own)}


def _copy_of_folder(folder: Path) -> _Copy:
    return _Copy({name: path.read_bytes() for name, path in files_under(folder).items()})


def _key_of(image: RbdImage, record: Record) -> bytes:
    secret = msgspec.msgpack.encode([_PREFIX, record.id, image.client.key, image.passphrase])
    return base64.urlsafe_b64encode(hashlib.sha256(secret).digest())


def _sealed(copy: _Copy, image: RbdImage, record: Record) -> str:
    packed = lzma.compress(msgspec.msgpack.encode(copy), preset=1)
    note = Fernet(_key_of(image, record)).encrypt(packed).decode()
    if len(note) > _LONGEST_NOTE:
        raise Lasting("its UEFI variables are too large for an image's metadata")
    return note


def _opened(note: str, image: RbdImage, record: Record) -> _Copy | None:
    try:
        packed = Fernet(_key_of(image, record)).decrypt(note)
    except InvalidToken:
        return None
    return msgspec.msgpack.decode(lzma.decompress(packed), type=_Copy)
