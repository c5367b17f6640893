"""Hands the NIC to ironcore-net, which answers with a PCI device or a tap."""

import re
from collections.abc import Callable
from typing import Any, Protocol

from iri.identity import Message
from iri.service import Invalid
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Transient, Waiting
from poollet.runtime.devices.driver import Driver
from poollet.runtime.domain.built_in import host_device
from poollet.runtime.domain.markup import tag
from poollet.runtime.model.device import Device, derived_uuid
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.model.validation import quoted

MACHINE_ID = "libvirt-provider.ironcore.dev/machine-id"
_NETWORK_ID = re.compile(r"ironcore-net://([-a-z0-9]+)/([a-z0-9][-a-z0-9.]*)/[^/]+/[^/]+")
_PCI_PARTS = ("domain", "bus", "slot", "function")


class ApinetClient(Protocol):
    """ironcore-net's NetworkInterfaces, as JSON. The runtime itself knows no Kubernetes."""

    async def apply(
        self, namespace: str, name: str, labels: dict[str, str], spec: dict[str, Any]
    ) -> dict[str, Any]: ...

    async def delete(self, namespace: str, name: str) -> None: ...

    def notify(self, namespace: str, name: str, changed: Callable[[], None] | None) -> None:
        """Calls `changed` whenever the object changes. None ends that."""


class Apinet(Driver):
    """The network plug-in `apinet`."""

    why_not_migrate = "ironcore-net has made it for this host"

    def __init__(self, node: str, client: ApinetClient | None, wake: Callable[[str], None]) -> None:
        self._node = node
        self._given_client = client
        self._wake = wake

    @property
    def _client(self) -> ApinetClient:
        if not (self._given_client and self._node):
            raise Transient("ironcore-net made it, so the host still needs --apinet-node-name")
        return self._given_client

    def check(self, message: Message) -> None:
        assert isinstance(message, iri.NetworkInterface)
        _network(message)

    async def prepare(self, record: Record, device: Device) -> PreparedDevice:
        namespace, network = _network(device.nic)
        name = _name(record, device)
        spec = {
            "nodeRef": {"name": self._node},
            "networkRef": {"name": network},
            "ips": list(device.nic.ips),
            "hostname": record.hostname,
        }
        applied = await self._client.apply(namespace, name, {MACHINE_ID: record.id}, spec)
        status = applied.get("status", {})
        if status.get("state") != "Ready" or "deletionTimestamp" in applied["metadata"]:
            self._client.notify(namespace, name, lambda: self._wake(record.id))
            if status.get("state") == "Error":
                raise Transient(f"ironcore-net reports an error for {namespace}/{name}")
            raise Waiting(f"ironcore-net has not made {namespace}/{name} ready")
        self._client.notify(namespace, name, None)

        handle = f"ironcore-net://{namespace}/{name}/{self._node}/{applied['metadata']['uid']}"
        pci = status.get("pciAddress")
        tap = status.get("tapDevice")
        if bool(pci) == bool(tap):
            raise Transient(f"{namespace}/{name} must have either a pciAddress or a tapDevice")
        if tap:
            source = tag("source", dev=tap["name"], mode="bridge")
            return PreparedDevice(tag("interface", source, type="direct"), handle)
        try:
            address = "{:x}:{:x}:{:x}.{:x}".format(*(int(pci[part], 16) for part in _PCI_PARTS))
        except (KeyError, ValueError):
            raise Transient(f"the pciAddress of {namespace}/{name} is malformed") from None
        return PreparedDevice(host_device(address), handle)

    async def release(self, record: Record, device: Device) -> None:
        namespace, _ = _network(device.nic)
        name = _name(record, device)
        self._client.notify(namespace, name, None)
        await self._client.delete(namespace, name)


def _network(nic: iri.NetworkInterface) -> tuple[str, str]:
    match = _NETWORK_ID.fullmatch(nic.network_id)
    if not match:
        raise Invalid(f"its Network's providerID {quoted(nic.network_id)} is not ironcore-net's")
    return match[1], match[2]


def _name(record: Record, device: Device) -> str:
    return derived_uuid(f"{record.id}/{device.name}")
