"""A VM's volumes as the disks of a snapshot."""

from poollet.base.errors import Lasting
from poollet.ceph.image import RbdImage
from poollet.runtime.devices.volumes.ceph_clients import image_behind
from poollet.runtime.devices.volumes.disk_folder import DiskFolder
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.model.device import Device
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import SnapshotDisk


def as_disk(device: Device, files: MachineFiles) -> SnapshotDisk:
    """Its size is not known yet."""
    if device.is_local_disk:
        folder = DiskFolder.of(files, device).path.name
        return SnapshotDisk(name=device.name, short_name=device.short_name, folder=folder)
    image = ceph_image_of(device)
    return SnapshotDisk(
        name=device.name,
        short_name=device.short_name,
        ceph_image=image.name,
        is_encrypted=bool(image.passphrase),
    )


def ceph_image_of(device: Device) -> RbdImage:
    if device.volume.connection.driver != "ceph":
        raise Lasting(f"{device} is not in Ceph, and its driver takes no snapshots")
    return image_behind(device.volume.connection)


def ceph_images_of(record: Record) -> dict[str, RbdImage]:
    """By their names. The host has a key only while the VM has the volume."""
    in_ceph = [d for d in record.devices if d.is_remote and d.volume.connection.driver == "ceph"]
    return {image.name: image for image in map(ceph_image_of, in_ceph)}


def require_ceph_image(record: Record, disk: SnapshotDisk) -> RbdImage:
    if image := ceph_images_of(record).get(disk.ceph_image):
        return image
    raise Lasting(f'the Machine no longer has the Volume that was its volume "{disk.name}"')
