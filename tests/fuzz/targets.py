"""Each parser of ours, with a sound input to start from. Only its own refusal may come out."""

import contextlib
import gzip
import json
import re
from pathlib import Path
from types import SimpleNamespace

from iri.images import parse_image
from iri.service import Invalid, Refused
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.classes import read_classes
from poollet.api.fieldpath import extract
from poollet.api.meta import ObjectMeta
from poollet.api.networks.dns import RECORD_TYPES
from poollet.base.errors import Fatal, Transient
from poollet.base.options import Bytes, Duration, Endpoint, Subnet
from poollet.cli.values import ValueType
from poollet.client.launching.first_boot import first_boot
from poollet.controller.dns.values import from_text, plain_value, to_text
from poollet.controller.fleets.templates import BadDocument, parse
from poollet.images.cancellation import Cancellation
from poollet.images.converting.formats import BadImage, shape_of
from poollet.images.fetching.download import extract_disk
from poollet.importing.reading import read_vm
from poollet.runtime.console import spdy
from poollet.runtime.devices.volumes.ceph import CephVolumes
from poollet.runtime.guests.watch import usable_addresses
from poollet.runtime.model.validation import check_device
from poollet.runtime.networks.subnets import check_addresses
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.takeover.provider_record import read_record
from tests.integration.test_images import archive
from tests.lab import sources
from tests.unit.runtime.console.test_spdy import SESSION


def spdy_frames(data, _):
    with contextlib.suppress(spdy.Malformed):
        list(spdy.Connection().receive(data))


def image_name(data, _):
    with contextlib.suppress(Invalid):
        reference = parse_image(data.decode("latin-1"))
        assert parse_image(str(reference)) == reference


def image_url(data, folder):
    image_name(data, folder)


def user_data(data, _):
    with contextlib.suppress(Fatal):
        assert first_boot(["ssh-ed25519 AAAA"], data, "file").data


def proxmox_config(data, folder):
    for name in (
        "mail.qcow2",
        "vm-100-disk-0.qcow2",
        "vm-100-disk-1",
        "disk1.vmdk",
        "disk2.vmdk.gz",
    ):
        (folder / name).touch()
    (folder / "description").write_bytes(data)
    with contextlib.suppress(Fatal):
        assert read_vm(folder / "description", {}, folder).disks


def libvirt_domain(data, folder):
    proxmox_config(data, folder)


def ovf(data, folder):
    proxmox_config(data, folder)


def guest_addresses(data, _):
    for address in usable_addresses(data.decode("latin-1").split()):
        assert re.fullmatch("[0-9a-f:.]+", address)


def disk_header(data, _):
    with contextlib.suppress(BadImage):
        assert shape_of(data[:512], len(data)).size > 0


def layer(data, folder):
    with contextlib.suppress(Transient):
        extract_disk([iter([data])], folder / "disk", Cancellation())


def classes_file(data, folder):
    (folder / "classes").write_bytes(data)
    with contextlib.suppress(Fatal):
        assert read_classes(folder / "classes")


def option_value(data, _):
    for hint in (int, float, Duration, Bytes, Endpoint, Subnet, Path):
        with contextlib.suppress(ValueError):
            ValueType(hint).parse(data.decode("latin-1"))


def device(data, _):
    first, _, second = data.decode("latin-1").partition("|")
    options = RuntimeOptions()
    nic = iri.NetworkInterface(
        name="n", ips=first.split(), attributes={"poollet.dev/subnets": second}
    )
    with contextlib.suppress(Invalid):
        check_device(nic)
        check_addresses(nic, options.bridge_allowed_subnets)
    attributes = {"monitors": first, "image": second}
    with contextlib.suppress(Invalid):
        CephVolumes(options, None, None, None).check(
            iri.Volume(connection={"attributes": attributes})
        )


def field_path(data, _):
    with contextlib.suppress(ValueError):
        extract(ObjectMeta(labels={"a": "b"}), data.decode("latin-1"))


def providers_record(data, _):
    with contextlib.suppress(ValueError, KeyError, Refused):
        assert read_record(data, None, SimpleNamespace(machine_type="q35")).id


def bootstrap_document(data, _):
    with contextlib.suppress(BadDocument):
        assert parse(data.decode("latin-1")).fill({"A": "'\"\n"})


def dns_value(data, _):
    text = data.decode("latin-1")
    for kind in RECORD_TYPES:
        with contextlib.suppress(ValueError):
            value = plain_value(kind, text)
            assert from_text(kind, to_text(kind, value)) == value
        from_text(kind, text)


THEIRS = "libvirt-provider.ironcore.dev/"
RECORD = {
    "metadata": {
        "id": "6f1c2a7e-0000-4000-8000-000000000001",
        "labels": {THEIRS + "class": "tiny"},
        "annotations": {THEIRS + "labels": '{"a":"b"}', THEIRS + "annotations": "null"},
        "createdAt": "2026-01-01T00:00:00Z",
    },
    "spec": {
        "power": 0,
        "cpu": 1,
        "memoryBytes": 1 << 27,
        "gpu": [{"Domain": 0, "Bus": 1, "Slot": 2, "Function": 0}],
        "volumes": [{"name": "root", "device": "oda", "localDisk": {"size": 1, "image": "a/b"}}],
        "networkInterfaces": [{"name": "eth0", "networkId": "net", "ips": ["10.0.0.5"]}],
    },
}

TARGETS = {
    bootstrap_document: b"#cloud-config\na: &a [$(A), {b: $$}]\nc: *a\n",
    proxmox_config: sources.PROXMOX.encode(),
    libvirt_domain: sources.DOMAIN.encode(),
    ovf: sources.OVF.encode(),
    dns_value: b"*.web.example.com.",
    field_path: b"metadata.labels['a']",
    providers_record: json.dumps(RECORD).encode(),
    spdy_frames: SESSION,
    image_name: b"registry.example.com:5000/a/b-c:v1@sha256:" + b"0" * 64,
    image_url: b"https://example.org:8443/a/b.qcow2?c=d#sha256=" + b"0" * 64,
    user_data: b'{"ignition": {"version": "3"}, "passwd": {"users": [{"name": "core"}]}}',
    guest_addresses: b"10.0.0.5 fe80::1%eth0 2001:db8::5",
    disk_header: b"QFI\xfb\0\0\0\3" + bytes(20) + b"\1" + bytes(80),
    layer: gzip.decompress(archive(("disk/" + "a" * 120, b"disk")))[:3072],
    classes_file: b"- &a {metadata: {name: a}, capabilities: {cpu: 1, memory: 1Gi}}\n- {<<: *a}\n",
    option_value: b"1m30s",
    device: b"10.0.0.5 fd00::5|10.0.0.0/24,fd00::/64",
}
