"""Ceph RBD images, with cephx and with LUKS2 by librbd. Keys reach QEMU only as libvirt secrets."""

import json
import os
from collections.abc import Mapping

from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Transient, Waiting
from poollet.runtime.devices.driver import Growth
from poollet.runtime.devices.volumes.ceph_access import Access, in_memory
from poollet.runtime.devices.volumes.ceph_clients import CephClients
from poollet.runtime.devices.volumes.qemu_img import qemu_img
from poollet.runtime.devices.volumes.remote import RemoteVolumes
from poollet.runtime.domain.markup import tag, text_of
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.model.device import Device
from poollet.runtime.model.ids import derived_uuid
from poollet.runtime.model.plug import Plug
from poollet.runtime.model.record import Record
from poollet.runtime.model.validation import require
from poollet.runtime.options import RuntimeOptions

_FIRST_TO_HOT_PLUG_ENCRYPTED = 9_005_000
_CEPH_DEADLINE = 10
_DECRYPTION_DEADLINE = 60  # LUKS makes trying a passphrase slow on purpose


class CephVolumes(RemoteVolumes):
    DECRYPTS = True

    def __init__(self, options: RuntimeOptions, hypervisor: Hypervisor) -> None:
        self._cache = options.volume_cache_policy
        self._hypervisor = hypervisor
        self._clients = CephClients()

    def check_connection(self, connection: iri.VolumeConnection) -> None:
        lacking = Access.of(connection).lacks(connection)
        require(not lacking, lacking)

    def location(self, attributes: Mapping[str, str]) -> Mapping[str, str]:
        """A cluster's monitors come and go."""
        return {"image": attributes.get("image", "")}

    async def prepare(self, record: Record, device: Device) -> Plug:
        connection = device.volume.connection
        access = Access.of(connection)
        if access.lacks(connection):
            raise Waiting(
                "its keys were lost with the database, and the agent has yet to send them"
            )
        source = tag("source", protocol="rbd", name=access.image)
        source.extend(tag("host", name=host, port=port) for host, port in access.monitors)
        key_id, passphrase_id = _secret_ids(record, device)
        if access.user:
            await self._set_secret(key_id, "ceph", "name", access.key)
            source.append(
                tag("auth", tag("secret", type="ceph", uuid=key_id), username=access.user)
            )
        if access.passphrase:
            await self._set_secret(passphrase_id, "volume", "volume", access.passphrase)
            secret = tag("secret", type="passphrase", uuid=passphrase_id)
            source.append(tag("encryption", secret, format="luks2", engine="librbd"))
        driver = tag("driver", name="qemu", type="raw", cache=self._cache, discard="unmap")
        xml = tag("disk", driver, source, type="network", device="disk")
        return Plug(xml, connection.handle, connection.effective_storage_bytes, bootable=True)

    async def before_hot_plug(self, record: Record, device: Device) -> None:
        access = Access.of(device.volume.connection)
        if access.passphrase and await self._hypervisor.version() < _FIRST_TO_HOT_PLUG_ENCRYPTED:
            raise Waiting("this libvirt can't hot-plug it encrypted: it comes at the next power-on")
        await _size_in_ceph(access)  # QEMU stands still while it waits for Ceph

    async def check_reachable(self, record: Record, device: Device) -> None:
        await _size_in_ceph(Access.of(device.volume.connection))

    async def in_use(self, record: Record, device: Device) -> None:
        self._clients.note_soon(Access.of(device.volume.connection))

    async def shut_out_others(self, record: Record, device: Device) -> None:
        await self._clients.blocklist(Access.of(device.volume.connection))

    async def grow(self, record: Record, device: Device, *, running: bool) -> Growth:
        if not running:
            return Growth(0)
        # QEMU sets the image to the size that it is told, so a stale one would cut data off.
        access = Access.of(device.volume.connection)
        stored = await _size_in_ceph(access)
        if stored < device.volume.connection.effective_storage_bytes:
            raise Waiting("its image in Ceph is still smaller than the size that is asked for")
        if not access.passphrase:
            return Growth(stored)
        usable = await _size_in_ceph(access, decrypted=True)
        if await _size_in_ceph(access) != stored:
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


async def _size_in_ceph(access: Access, *, decrypted: bool = False) -> int:
    pool, image = access.image.split("/")
    servers = [{"host": host, "port": port} for host, port in access.monitors]
    rbd: dict[str, object] = {"driver": "rbd", "pool": pool, "image": image, "server": servers}
    rbd["conf"] = os.devnull
    if access.user:
        rbd |= {"user": access.user, "key-secret": "key"}
    if decrypted:
        rbd["encrypt"] = {"format": "luks2", "key-secret": "passphrase"}
    with in_memory(access.key) as key, in_memory(access.passphrase or b"") as passphrase:
        try:
            info = await qemu_img(
                "info",
                "--output=json",
                f"--object=secret,id=key,format=base64,file=/proc/self/fd/{key}",
                f"--object=secret,id=passphrase,format=base64,file=/proc/self/fd/{passphrase}",
                "json:" + json.dumps({"driver": "raw", "file": rbd}),
                pass_fds=[key, passphrase],
                deadline=_DECRYPTION_DEADLINE if decrypted else _CEPH_DEADLINE,
            )
        except Transient as error:
            raise Transient(f"Ceph image {access.image}: {error}") from None
    return int(json.loads(info)["virtual-size"])
