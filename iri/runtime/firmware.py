"""UEFI variables that a machine has from its first boot on."""

import json
import uuid
from pathlib import Path

from iri.base.errors import Transient
from iri.base.files import write_file
from iri.runtime.record import Record

_NON_VOLATILE_AND_READABLE = 0x7
_DESCRIPTORS = (Path("/usr/share/qemu/firmware"), Path("/etc/qemu/firmware"))


def find_firmware(architecture: str) -> Path:
    """The empty variable store of the firmware that libvirt will pick, by QEMU's own rule."""
    descriptors = {path.name: path for folder in _DESCRIPTORS for path in folder.glob("*.json")}
    for _, path in sorted(descriptors.items()):
        firmware = json.loads(path.read_bytes() or "{}")  # an empty file masks its namesake
        template = firmware.get("mapping", {}).get("nvram-template", {})
        if (
            template.get("format") == "raw"
            and "secure-boot" not in firmware["features"]
            and any(target["architecture"] == architecture for target in firmware["targets"])
        ):
            return Path(template["filename"])
    raise Transient("no UEFI firmware with a raw variable store is installed: install ovmf")


def write_efi_vars(template: Path, nvram: Path, record: Record) -> None:
    from virt.firmware.efi import efivar  # few hosts need them
    from virt.firmware.varstore import edk2

    store = edk2.Edk2VarStore(str(template))
    variables = store.get_varlist()
    for variable in record.efi_vars:
        variables[f"{variable.name}-{variable.uuid}"] = efivar.EfiVar(
            variable.name,
            guid=str(uuid.UUID(variable.uuid)),
            attr=_NON_VOLATILE_AND_READABLE,
            data=variable.value.encode(),
        )
    write_file(nvram, store.bytes_varstore(variables))
