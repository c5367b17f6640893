"""What a new VM takes over from the deleted one whose files it gets. Pure."""

from msgspec.structs import replace

from iri.keys import MACHINE_NAMESPACE
from iri.snapshots import SnapshotStage
from poollet.runtime.model import validation
from poollet.runtime.model.record import Record


def undeleted(new: Record, old: Record, folder: str) -> Record:
    """Its guest must find the same hardware, and its disks what they rest on."""
    is_same_tenant = new.labels.get(MACHINE_NAMESPACE) == old.labels.get(MACHINE_NAMESPACE)
    validation.require(is_same_tenant, "it was deleted in another namespace")
    validation.check_platform_change(old, new.hardware.platform)
    for device in new.wanted:
        before = old.find(device.kind, device.name)
        if before and device.is_local_disk and before.is_local_disk:
            size, had = (each.volume.local_disk.size_bytes for each in (device, before))
            validation.require(size >= had, f"{device} can't come back smaller")

    hardware = replace(
        new.hardware,
        machine_type=old.hardware.machine_type,
        firmware=old.hardware.firmware,
        guest_agent=old.hardware.guest_agent,
        is_tuned=old.hardware.is_tuned,
        revision=old.hardware.revision,
        root_ports=max(old.hardware.root_ports, len(new.hardware.gpus)),
    )
    ports = {(each.kind, each.name): each.port for each in old.wanted}
    has_same_places = all((each.kind, each.name) in ports for each in new.devices)
    if has_same_places and len(hardware.gpus) == len(old.hardware.gpus):
        new = replace(
            new, devices=tuple(replace(d, port=ports[d.kind, d.name]) for d in new.devices)
        )
    taken = {key: s for key, s in old.snapshots.items() if s.stage is not SnapshotStage.WANTED}
    return replace(
        new,
        hardware=hardware,
        ignition=old.ignition,
        macs=old.macs,
        smbios_uuid=old.smbios_uuid,
        seed_format=old.seed_format,
        snapshots=taken,
        has_layers=old.has_layers,
        # Its disks may be of two times until such a restore has ended.
        restore=old.restore if old.restore and old.restore.is_committed else None,
        ended_restores=old.ended_restores,
        must_blocklist=old.must_blocklist,
        undeletes=folder,
    )
