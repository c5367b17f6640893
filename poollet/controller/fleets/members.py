"""One member of a MachineGroup: its Machine, and the NICs and Volumes that outlive that. Pure."""

import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from iri.keys import BLOCKLISTS, INHERITS_DISKS
from poollet.api.compute import Machine, NicEntry, SecretKey, VolumeEntry
from poollet.api.devices import assign_devices
from poollet.api.fleets import MEMBER, MachineGroup, MemberStatus, member_number
from poollet.api.meta import ObjectMeta, Ref, TemplateMeta
from poollet.api.networks.networking import NetworkInterface
from poollet.api.operations.evictions import (
    FLEET_FINALIZER,
    LEAVES_DISKS,
    LEAVING,
    SCALED_AWAY,
    Eviction,
    is_lost,
)
from poollet.api.quantity import whole
from poollet.api.storage import Volume, VolumeTemplate
from poollet.controller.fleets.naming import (
    TEMPLATE_HASH,
    random_letters,
    secret_name,
    template_hash,
)

Device = NetworkInterface | Volume


def new_member(group: MachineGroup, number: int) -> Machine:
    name = group.member_name(number)
    template = group.spec.template
    noted = group.status.member(name) or MemberStatus(name=name)
    devices = lasting_devices(group)
    spec = replace(
        template.spec,
        network_interfaces=[_nic_of(name, each) for each in template.spec.network_interfaces],
        volumes=[_volume_of(name, each, devices[each.name]) for each in template.spec.volumes],
    )
    if group.spec.bootstrap:  # the Secret of the last of its name may still be there
        secret = secret_name(f"{name}-{random_letters()}")
        spec = replace(spec, ignition_ref=SecretKey(name=secret))
    annotations = template.metadata.annotations | {MEMBER: str(number)}
    if noted.disks_in or any(each.is_local_data for each in spec.volumes):
        annotations[LEAVES_DISKS] = group.uid
    if noted.disks_in:
        annotations[INHERITS_DISKS] = group.uid
        spec = replace(spec, machine_pool_ref=Ref(name=noted.disks_in))
    if noted.was_fenced:
        annotations[BLOCKLISTS] = "true"
    if number >= group.spec.replicas:  # it only keeps the disks
        annotations[LEAVING] = str(Eviction(request=SCALED_AWAY, occasion="delete"))
        spec = replace(spec, power="Off")
    metadata = ObjectMeta(
        namespace=group.key.namespace,
        name=name,
        labels=template.metadata.labels | {TEMPLATE_HASH: template_hash(group.spec)},
        annotations=annotations,
        finalizers=[FLEET_FINALIZER],
    )
    return Machine(metadata=metadata, spec=spec)


def lasting_devices(group: MachineGroup) -> dict[str, str]:
    """A guest finds a disk by its device, so a data disk must not get another's."""
    volumes = group.spec.template.spec.volumes
    named = {each.device for each in volumes}
    kept = {name: device for name, device in group.status.devices.items() if device not in named}
    return assign_devices(volumes, kept)


def is_wanted(group: MachineGroup, machine: Machine) -> bool:
    number = member_number(machine)
    return number is not None and number < group.spec.replicas


def has_disks(group: MachineGroup, machine: Machine) -> bool:
    """Whether it has a VM, or the last of its name has left disks for it."""
    noted = group.status.member(machine.name)
    return bool(machine.status.machine_id or (noted and noted.disks_in))


def remembered(machine: Machine, noted: MemberStatus | None) -> MemberStatus:
    """What the next of its name must know."""
    noted = noted or MemberStatus(name=machine.name)
    disks_in = machine.pool if machine.status.machine_id else noted.disks_in
    if LEAVES_DISKS not in machine.metadata.annotations:
        disks_in = ""
    has_run = machine.status.state == "Running"
    was_fenced = is_lost(machine) or (noted.was_fenced and not has_run)
    return MemberStatus(name=machine.name, disks_in=disks_in, was_fenced=was_fenced)


def devices_of(group: MachineGroup, number: int) -> Iterator[Device]:
    def metadata(entry: NicEntry | VolumeEntry, given: TemplateMeta) -> ObjectMeta:
        name = f"{group.member_name(number)}-{entry.name}"
        annotations = given.annotations | {MEMBER: str(number)}
        return ObjectMeta(name=name, labels=given.labels, annotations=annotations)

    spec = group.spec.template.spec
    for nic in spec.network_interfaces:
        if nic.ephemeral and (template := nic.ephemeral.network_interface_template):
            yield NetworkInterface(metadata=metadata(nic, template.metadata), spec=template.spec)
    for volume in spec.volumes:
        if model := _lasting_template(volume):
            yield Volume(metadata=metadata(volume, model.metadata), spec=model.spec)


def followed(present: Device, wanted: Device) -> Device:
    """A device takes the template's labels and annotations, and a Volume grows with it."""
    metadata = replace(
        present.metadata,
        labels=present.metadata.labels | wanted.metadata.labels,
        annotations=present.metadata.annotations | wanted.metadata.annotations,
    )
    if (
        isinstance(present, Volume)
        and isinstance(wanted, Volume)
        and _size(wanted) > _size(present)
    ):
        present = replace(present, spec=replace(present.spec, resources=wanted.spec.resources))
    return replace(present, metadata=metadata)


def mismatch(present: Device, wanted: Device) -> str:
    """What the template asks for that a device can't become."""
    if isinstance(present, NetworkInterface) and isinstance(wanted, NetworkInterface):
        is_same = present.spec.network_ref == wanted.spec.network_ref
        what = f"is on Network {present.spec.network_ref.name}"
    else:
        assert isinstance(present, Volume)
        assert isinstance(wanted, Volume)
        is_same = (present.class_name, present.spec.encryption) == (
            wanted.class_name,
            wanted.spec.encryption,
        )
        what = "has another class or encryption"
    return "" if is_same else f"{present} {what}, and stays so: give its entry a new name"


def _nic_of(member: str, entry: NicEntry) -> NicEntry:
    if not entry.ephemeral:
        return entry
    return NicEntry(name=entry.name, network_interface_ref=Ref(name=f"{member}-{entry.name}"))


def _volume_of(member: str, entry: VolumeEntry, device: str) -> VolumeEntry:
    entry = replace(entry, device=device)
    if not _lasting_template(entry):
        return entry
    return replace(entry, ephemeral=None, volume_ref=Ref(name=f"{member}-{entry.name}"))


def _lasting_template(entry: VolumeEntry) -> VolumeTemplate | None:
    """A Volume from an image goes with its Machine."""
    template = entry.ephemeral.volume_template if entry.ephemeral else None
    return None if not template or template.spec.data_source.os_image else template


def _size(volume: Volume) -> int:
    with contextlib.suppress(ValueError):
        return whole(volume.spec.resources.get("storage", 0))
    return 0
