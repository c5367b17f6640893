"""Chooses UEFI firmware, and writes the variables that a machine has from its first boot on."""

import contextlib
import fnmatch
import json
import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from poollet.base.errors import Transient
from poollet.base.files import write_file
from poollet.runtime.model.hardware import Firmware
from poollet.runtime.model.record import Record

_NON_VOLATILE_AND_READABLE = 0x7
_QCOW2 = b"QFI\xfb"
_DESCRIPTORS = (Path("/usr/share/qemu/firmware"), Path("/etc/qemu/firmware"))


def descriptors() -> list[Path]:
    """The files that describe the installed firmware, best first. A container may lack them."""
    by_name = {path.name: path for folder in _DESCRIPTORS for path in folder.glob("*.json")}
    return [by_name[name] for name in sorted(by_name)]


def find_firmware(
    architecture: str, machine_type: str, nvram: Path | None = None, secure_boot: bool = False
) -> Firmware:
    """The first one in flash memory that keeps variables, and has Secure Boot only if asked.

    If the guest has variables in `nvram` already, it must be made for such a file.
    """
    installed = list(_installed(architecture, machine_type, secure_boot))
    if not installed:
        kind = "Secure Boot and enrolled keys" if secure_boot else "variables"
        raise Transient(
            f"{_DESCRIPTORS[0]} describes no installed UEFI firmware with {kind}: "
            "install ovmf, and mount it if this is a container"
        )
    if not (nvram and nvram.exists()):
        return installed[0]
    for firmware in installed:
        if _layout(Path(firmware.variables)) == _layout(nvram):
            return firmware
    raise Transient(
        "no installed UEFI firmware fits the variables that this guest has stored: "
        "install the firmware that it last booted with"
    )


def described_files() -> set[Path]:
    """All that the descriptors name."""
    texts = (path.read_text(errors="replace") for path in descriptors())
    return {Path(name) for text in texts for name in re.findall(r'"filename":\s*"(.*?)"', text)}


def is_installed(firmware: Firmware) -> bool:
    return Path(firmware.code).exists()


def _installed(architecture: str, machine_type: str, secure_boot: bool) -> Iterator[Firmware]:
    for path in descriptors():
        # An empty file masks its namesake, and a damaged one must not hide the others.
        with contextlib.suppress(ValueError, LookupError, TypeError):
            descriptor = json.loads(path.read_bytes())
            if not _suits(descriptor, architecture, machine_type):
                continue
            if not _boots_securely_as_asked(descriptor["features"], secure_boot):
                continue
            code = descriptor["mapping"]["executable"]
            template = descriptor["mapping"]["nvram-template"]
            if Path(code["filename"]).exists() and Path(template["filename"]).exists():
                yield Firmware(code["filename"], template["filename"], code["format"])


def _layout(store: Path) -> tuple[str, int]:
    """Its format, and the size that the guest sees."""
    with store.open("rb") as file:
        header = file.read(32)
    if header.startswith(_QCOW2):
        return "qcow2", int.from_bytes(header[24:32], "big")
    return "raw", store.stat().st_size


def _boots_securely_as_asked(features: list[str], secure_boot: bool) -> bool:
    if secure_boot:  # without keys, it would boot anything
        return "secure-boot" in features and "enrolled-keys" in features
    return "secure-boot" not in features


def _suits(descriptor: dict[str, Any], architecture: str, machine_type: str) -> bool:
    machines = [
        pattern
        for target in descriptor["targets"]
        if target["architecture"] == architecture
        for pattern in target["machines"]
    ]
    return (
        "uefi" in descriptor["interface-types"]
        and "nvram-template" in descriptor["mapping"]
        and any(fnmatch.fnmatch(machine_type, pattern) for pattern in machines)
    )


def write_efi_vars(firmware: Firmware, nvram: Path, record: Record) -> None:
    from virt.firmware.efi import efivar  # few hosts need it

    variables = {
        f"{variable.name}-{variable.uuid}": efivar.EfiVar(
            variable.name,
            guid=str(uuid.UUID(variable.uuid)),
            attr=_NON_VOLATILE_AND_READABLE,
            data=variable.value.encode(),
        )
        for variable in record.efi_vars
    }
    write_file(nvram, store_with(firmware, variables))


def store_with(firmware: Firmware, variables: Mapping[str, Any], *, alone: bool = False) -> bytes:
    """A store for that firmware. Unless they are `alone`, it has its template's variables too."""
    from virt.firmware.varstore import edk2

    kind = edk2.Edk2VarStoreQcow2 if firmware.format == "qcow2" else edk2.Edk2VarStore
    store = kind(firmware.variables)
    with tempfile.NamedTemporaryFile() as draft:
        store.write_varstore(draft.name, {**({} if alone else store.get_varlist()), **variables})
        return Path(draft.name).read_bytes()
