"""Finds disks that someone has put in a domain behind our back, as `virsh snapshot-create` does.

A new definition would drop them, and with them all that the guest has written there.
"""

from collections.abc import Mapping
from typing import NamedTuple

from poollet.runtime.domain.observed import Observed, defined_disk
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.model.device import CDROM_ALIAS, Device
from poollet.runtime.model.prepared_device import PreparedDevice


class ForeignDisk(NamedTuple):
    """A device whose file in the domain is not ours."""

    device: Device | None  # the volume whose place it has taken
    message: str


def foreign_disks(
    seen: Observed, prepared_devices: Mapping[Device, PreparedDevice], files: MachineFiles
) -> list[ForeignDisk]:
    if seen.state_dir != str(files.state_dir):
        return []  # we have not defined it yet, or all its files were moved
    by_alias = {device.alias: device for device in prepared_devices if device.kind == "volume"}
    found = []
    for alias, target, source, _ in seen.disks:
        if device := by_alias.get(alias):
            ours = defined_disk(prepared_devices[device].xml).source
            if source != ours and source not in prepared_devices[device].own_files:
                commit = f"virsh blockcommit {files.machine_id} {target} --base {ours}"
                message = (
                    f"{device} was changed to {source} outside of poollet. The VM keeps that "
                    "definition until, while it runs, you merge the disk: "
                    f"{commit} --active --pivot"
                )
                found.append(ForeignDisk(device, message))
        elif not alias.startswith(("ua-volume-", CDROM_ALIAS)) and source != str(files.seed):
            message = (
                f"the disk {target} was added outside of poollet. The VM keeps that definition "
                f"until you remove it: virsh detach-disk {files.machine_id} {target} --persistent"
            )
            found.append(ForeignDisk(None, message))
    return found
