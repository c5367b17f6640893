"""Chooses UEFI firmware, and writes the variables that a machine has from its first boot on."""

import fnmatch
import json
import tempfile
import uuid
from pathlib import Path
from typing import Any

from iri.base.errors import Transient
from iri.base.files import write_file
from iri.runtime.record import Firmware, Record

_NON_VOLATILE_AND_READABLE = 0x7
_DESCRIPTORS = (Path("/usr/share/qemu/firmware"), Path("/etc/qemu/firmware"))


def descriptors() -> list[Path]:
    """The files that describe the installed firmware, best first. A container may lack them."""
    by_name = {path.name: path for folder in _DESCRIPTORS for path in folder.glob("*.json")}
    return [by_name[name] for name in sorted(by_name)]


def find_firmware(architecture: str, machine_type: str) -> Firmware:
    """The first one in flash memory that keeps variables, without Secure Boot."""
    for path in descriptors():
        content = path.read_bytes()
        if not content:  # an empty file masks its namesake
            continue
        descriptor = json.loads(content)
        if _suits(descriptor, architecture, machine_type):
            code = descriptor["mapping"]["executable"]
            template = descriptor["mapping"]["nvram-template"]
            return Firmware(code["filename"], template["filename"], code["format"])
    raise Transient(
        f"{_DESCRIPTORS[0]} describes no UEFI firmware with variables: "
        "install ovmf, and mount it if this is a container"
    )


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
        and "secure-boot" not in descriptor["features"]
        and any(fnmatch.fnmatch(machine_type, pattern) for pattern in machines)
    )


def write_efi_vars(firmware: Firmware, nvram: Path, record: Record) -> None:
    from virt.firmware.efi import efivar  # few hosts need them
    from virt.firmware.varstore import edk2

    kind = edk2.Edk2VarStoreQcow2 if firmware.format == "qcow2" else edk2.Edk2VarStore
    store = kind(firmware.variables)
    variables = store.get_varlist()
    for variable in record.efi_vars:
        variables[f"{variable.name}-{variable.uuid}"] = efivar.EfiVar(
            variable.name,
            guid=str(uuid.UUID(variable.uuid)),
            attr=_NON_VOLATILE_AND_READABLE,
            data=variable.value.encode(),
        )
    with tempfile.NamedTemporaryFile() as draft:
        store.write_varstore(draft.name, variables)
        write_file(nvram, Path(draft.name).read_bytes())
