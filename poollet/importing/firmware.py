"""A source's UEFI variables and TPM state, as our firmware and libvirt keep them. It blocks."""

import struct
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from poollet.base.errors import Fatal
from poollet.images.cancellation import Cancellation
from poollet.images.fetching.saving import silently
from poollet.importing.disks import copy_disk, size_of
from poollet.importing.source import SourceFile, SourceVm
from poollet.runtime.host.firmware import find_firmware, store_with
from poollet.runtime.model.hardware import Firmware
from poollet.runtime.snapshots.snapshot_folder import NVRAM, TPM

_LARGEST = 128 << 20
# swtpm's format for one file: its mark, and the place and length of the permanent state.
_LINEAR = struct.Struct("<8s4xII")
_LINEAR_MARK = b"swtpmlin"[::-1]
# They describe the old chipset, and the firmware makes them anew.
_OF_THE_OLD_HARDWARE = ("ConIn", "ConOut", "ErrOut", "MemoryTypeInformation")


class FirmwareState(NamedTuple):
    """The firmware that it gets, and the files by their names in a snapshot's folder."""

    firmware: Firmware | None
    secure_boot: bool
    files: dict[str, bytes]


def firmware_state(vm: SourceVm) -> FirmwareState:
    files = {}
    if vm.tpm_state and (state := _tpm_state(vm.tpm_state)):
        files[f"{TPM}/tpm2/tpm2-00.permall"] = state
    if not vm.variables:
        return FirmwareState(None, vm.is_uefi and vm.secure_boot, files)
    variables = _variables_in(vm.variables)
    switch = variables.get("SecureBootEnable")
    secure_boot = "PK" in variables and not (switch and switch.data == b"\0")
    machine_type = "pc-q35-0" if vm.architecture == "x86_64" else "virt-0"
    firmware = find_firmware(vm.architecture, machine_type, secure_boot=secure_boot)
    for name in _OF_THE_OLD_HARDWARE:
        variables.pop(name, None)
    files[NVRAM] = store_with(firmware, variables, alone=True)
    return FirmwareState(firmware, secure_boot, files)


def _variables_in(file: SourceFile) -> Any:
    """They are taken one by one, since a store's size and padding differ between hosts."""
    from virt.firmware.varstore import edk2

    with tempfile.NamedTemporaryFile() as copy:
        Path(copy.name).write_bytes(_content_of(file))
        try:
            return edk2.Edk2VarStore(copy.name).get_varlist()
        except (SystemExit, struct.error, ValueError):  # the library exits at a wrong file
            raise Fatal(f"{file.path} holds no UEFI variables") from None


def _tpm_state(file: SourceFile) -> bytes:
    """Empty for a TPM that was never started."""
    data = _content_of(file)
    if not data.strip(b"\0"):
        return b""
    mark, offset, length = _LINEAR.unpack_from(data.ljust(_LINEAR.size))
    state = data[offset : offset + length] if mark == _LINEAR_MARK else data
    # Its header has a version, and its whole size.
    if state and (state[0] not in (1, 2) or int.from_bytes(state[6:10]) > len(state)):
        raise Fatal(f"{file.path} holds no state of swtpm's")
    return state[: int.from_bytes(state[6:10])]


def _content_of(file: SourceFile) -> bytes:
    if size_of(file) > _LARGEST:
        raise Fatal(f"{file.path} is too large for a firmware's state")
    if file.format == "raw":
        return file.path.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        copy_disk(file, Path(folder, "copy"), silently, Cancellation())
        return Path(folder, "copy").read_bytes()
