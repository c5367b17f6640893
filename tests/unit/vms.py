"""Records and domains for the tables of the runtime's pure functions."""

from xml.etree.ElementTree import Element

from msgspec.structs import replace

from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.domain.observed import Observed, State
from poollet.runtime.model.device import Device, kind_of, serialized
from poollet.runtime.model.hardware import Hardware
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.steps.progress import Progress


def device(message, port):
    return Device(kind_of(message), message.name, serialized(message), port)


DISK = device(iri.Volume(name="disk", device="oda", local_disk={"size_bytes": 1024}), 2)
BIGGER = device(iri.Volume(name="disk", device="oda", local_disk={"size_bytes": 2048}), 3)
NIC = device(iri.NetworkInterface(name="nic"), 1)


def leaving(device):
    return replace(device, leaving=True)


def record(*devices, **fields):
    fields = {"hardware": Hardware(1, 1 << 27, "q35")} | fields
    return Record(id="vm", class_name="tiny", devices=devices, **fields)


def aliases(devices):
    return frozenset(each.alias for each in devices)


def off(*devices, **fields):
    return Observed(State.OFF, configured=aliases(devices), **{"digest": "current"} | fields)


def running(*devices, **fields):
    usual = {"state": State.RUNNING, "digest": "current", "configured": aliases(devices)}
    return Observed(live=aliases(devices), **usual | fields)


def prepared(*devices, size=0, present_size=0, **fields):
    prepared = PreparedDevice(Element("device"), "handle", size, present_size=present_size)
    return Progress(
        prepared_devices=dict.fromkeys(devices, prepared), **{"swept": set(devices)} | fields
    )
