"""Ceph RBD images, with cephx and with LUKS2 by librbd. Keys reach QEMU only as libvirt secrets."""

from collections.abc import Mapping, Sequence

from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Waiting
from poollet.ceph.rollbacks import undo_unfinished
from poollet.runtime.devices.driver import Growth
from poollet.runtime.devices.volumes.ceph_clients import CephClients, image_behind, missing_keys
from poollet.runtime.devices.volumes.remote import RemoteVolumes
from poollet.runtime.domain.markup import tag, text_of
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.jobs import Jobs
from poollet.runtime.model.device import Device, derived_uuid
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.model.validation import require
from poollet.runtime.networks.firewall import Firewall
from poollet.runtime.options import RuntimeOptions

_FIRST_TO_HOT_PLUG_ENCRYPTED = 9_005_000


class CephVolumes(RemoteVolumes):
    """The volume driver `ceph`."""

    DECRYPTS = True

    def __init__(
        self, options: RuntimeOptions, hypervisor: Hypervisor, jobs: Jobs, firewall: Firewall
    ) -> None:
        self._firewall = firewall
        self._cache = options.volume_cache_policy
        self._hypervisor = hypervisor
        self._clients = CephClients(jobs)

    def check_connection(self, connection: iri.VolumeConnection) -> None:
        lacking = missing_keys(connection)
        require(not lacking, lacking)

    def location(self, attributes: Mapping[str, str]) -> Mapping[str, str]:
        """A cluster's monitors come and go."""
        return {"image": attributes.get("image", "")}

    async def prepare(self, record: Record, device: Device) -> PreparedDevice:
        connection = device.volume.connection
        image = image_behind(connection)
        if missing_keys(connection):
            raise Waiting(
                "its keys were lost with the database, and the agent has yet to send them"
            )
        await self._firewall.let_qemu_reach_ceph(port for _, port in image.client.monitors)
        source = tag("source", protocol="rbd", name=image.name)
        source.extend(tag("host", name=host, port=port) for host, port in image.client.monitors)
        key_id, passphrase_id = _secret_ids(record, device)
        if image.client.user:
            await self._set_secret(key_id, "ceph", "name", image.client.key)
            source.append(
                tag("auth", tag("secret", type="ceph", uuid=key_id), username=image.client.user)
            )
        if image.passphrase:
            await self._set_secret(passphrase_id, "volume", "volume", image.passphrase)
            secret = tag("secret", type="passphrase", uuid=passphrase_id)
            source.append(tag("encryption", secret, format="luks2", engine="librbd"))
        driver = tag("driver", name="qemu", type="raw", cache=self._cache, discard="unmap")
        xml = tag("disk", driver, source, type="network", device="disk")
        return PreparedDevice(
            xml, connection.handle, connection.effective_storage_bytes, bootable=True
        )

    async def before_hot_plug(self, record: Record, device: Device) -> None:
        image = image_behind(device.volume.connection)
        if image.passphrase and await self._hypervisor.version() < _FIRST_TO_HOT_PLUG_ENCRYPTED:
            raise Waiting("this libvirt can't hot-plug it encrypted: it comes at the next power-on")
        await image.as_stored.size()  # QEMU stands still while it waits for Ceph

    async def check_reachable(self, record: Record, device: Device) -> None:
        await image_behind(device.volume.connection).as_stored.size()

    async def in_use(self, record: Record, device: Device) -> None:
        self._clients.note_soon(image_behind(device.volume.connection))

    async def before_first_start(self, record: Record, device: Device) -> None:
        await self._clients.require_not_taken_over(image_behind(device.volume.connection), record)

    async def take_over(self, record: Record, devices: Sequence[Device]) -> None:
        images = [image_behind(device.volume.connection) for device in devices]
        for image in images:
            await self._clients.blocklist(image)
            await self._clients.note_takeover(image, record)
        await undo_unfinished(images, record.id)

    async def grow(self, record: Record, device: Device, *, running: bool) -> Growth:
        if not running:
            return Growth(0)
        # QEMU sets the image to the size that it is told, so a stale one would cut data off.
        image = image_behind(device.volume.connection)
        stored = await image.as_stored.size()
        if stored < device.volume.connection.effective_storage_bytes:
            raise Waiting("its image in Ceph is still smaller than the size that is asked for")
        if not image.passphrase:
            return Growth(stored)
        usable = await image.size()
        if await image.as_stored.size() != stored:
            raise Waiting("its image in Ceph is still being resized")
        return Growth(usable, header=stored - usable)

    async def release(self, record: Record, device: Device) -> None:
        for secret_id in _secret_ids(record, device):
            await self._hypervisor.remove_secret(secret_id)

    async def _set_secret(self, secret_id: str, kind: str, field: str, value: bytes) -> None:
        usage = tag("usage", tag(field, f"poollet-{secret_id}"), type=kind)
        xml = tag("secret", tag("uuid", secret_id), usage, ephemeral="yes", private="yes")
        await self._hypervisor.set_secret(secret_id, text_of(xml), value)


def _secret_ids(record: Record, device: Device) -> tuple[str, str]:
    name = f"{record.id}/{device.name}"
    return derived_uuid(name), derived_uuid(f"enc/{name}")
