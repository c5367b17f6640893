"""What this machine can't run is checked on a made-up sysfs, and against libvirt's schema."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest

from iri.resources import GPU
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Fatal
from poollet.runtime.domain.built_in import host_device
from poollet.runtime.domain.definition import define
from poollet.runtime.domain.observed import carried_record, usage
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.host.survey import Description, survey
from poollet.runtime.model.hardware import Hardware
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.options import RuntimeOptions
from tests.lab.base import sh

CAPABILITIES = """<capabilities><host><cpu><arch>x86_64</arch></cpu></host>
<guest><os_type>hvm</os_type><arch name='x86_64'><machine canonical='pc-q35-7.2'>q35</machine>
<domain type='qemu'/><domain type='kvm'/></arch></guest></capabilities>"""
HOST = Description(CAPABILITIES, 4, 1 << 33, 11_003_000)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_text("flags : fpu vmx\n")
    (tmp_path / "proc/meminfo").write_text("HugePages_Total: 512\nHugepagesize: 2048 kB\n")
    gpu, sound = (
        {"vendor": "0x10de", "class": "0x030200"},
        {"vendor": "0x10de", "class": "0x040300"},
    )
    bridge, nic = {"class": "0x060400"}, {"class": "0x020000"}
    groups = [
        {"0000:3a:00.0": bridge, "0000:3b:00.0": gpu, "0000:3b:00.1": sound},
        {"0000:3b:01.0": gpu},
        {"0000:01:00.0": gpu | {"class": "0x030000", "boot_vga": "1"}},
        {"0000:02:00.0": gpu | {"vendor": "0x1002"}},
        {"0000:03:00.0": gpu, "0000:04:00.0": nic},
        {"0000:05:00.0": gpu, "0000:06:00.0": gpu},
    ]
    for number, devices in enumerate(groups):
        group = tmp_path / f"sys/kernel/iommu_groups/{number}"
        (group / "devices").mkdir(parents=True)
        for address, files in devices.items():
            folder = tmp_path / "sys/bus/pci/devices" / address
            folder.mkdir(parents=True)
            (folder / "iommu_group").symlink_to(group)
            (group / "devices" / address).symlink_to(folder)
            for name, content in files.items():
                (folder / name).write_text(content + "\n")
    return tmp_path


def test_a_gpu_is_offered_with_its_whole_iommu_group_or_not_at_all(root):
    ledger = survey(HOST, RuntimeOptions(), root).ledger
    assert [each.address for each in ledger.devices] == ["0000:3b:00.0", "0000:3b:01.0"]
    assert ledger.allot({GPU: 1}).gpu_functions == ("0000:3b:00.1",)
    has_its_sound = Hardware(1, 1, "", ("0000:3b:00.1",))
    assert ledger.without([has_its_sound]).allot({GPU: 1}).gpus == ("0000:3b:01.0",)


def test_a_listed_device_has_its_own_name_and_one_that_can_not_be_had_is_named(root):
    listed = "example.com/card=0000:3B:01.0", "example.com/card=1234:5678"
    host = survey(HOST, RuntimeOptions(pci_devices=listed), root)
    assert [each.kind for each in host.ledger.devices] == [GPU, "example.com/card"]
    assert host.device_errors == ("the host has no 1234:5678",)


def test_kvm_is_used_only_where_the_cpu_has_it(root):
    assert survey(HOST, RuntimeOptions(), root).domain_type == "kvm"
    (root / "proc/cpuinfo").write_text("flags : fpu\n")
    host = survey(HOST, RuntimeOptions(), root)
    assert (host.domain_type, host.machine_type) == ("qemu", "pc-q35-7.2")
    assert "neither the vmx nor the svm flag" in host.why_no_kvm
    with pytest.raises(Fatal, match="KVM does not"):
        survey(HOST, RuntimeOptions(preferred_domain_types=("kvm",)), root)


def test_gpus_and_hugepages_make_a_valid_domain_with_distinct_guest_addresses(root):
    host = survey(HOST, RuntimeOptions(enable_hugepages=True), root)
    assert host.ledger.memory == 1 << 30
    allotted = host.ledger.allot({"cpu": 2, "memory": 1 << 30, GPU: 2})
    hardware = msgspec.structs.replace(
        allotted, machine_type=host.machine_type, hugepages=True, guest_agent=True, is_tuned=True
    )
    record = Record(id="6f1c2a7e-0000-4000-8000-000000000001", class_name="c", hardware=hardware)
    record = record.with_devices([iri.NetworkInterface(name="vf")])
    prepared_devices = {record.devices[0]: PreparedDevice(host_device("0:3b:2.1"))}
    xml = define(
        record, prepared_devices, replace(host, selinux=True), MachineFiles(Path("/s"), record.id)
    ).xml

    (root / "domain.xml").write_text(xml)
    sh(
        "xmllint",
        "--noout",
        "--relaxng",
        "/usr/share/libvirt/schemas/domain.rng",
        root / "domain.xml",
    )
    tree = ElementTree.fromstring(xml)
    places = [(a.get("bus"), a.get("function")) for a in tree.findall("devices/hostdev/address")]
    assert places == [("0x1", "0x0"), ("0x1", "0x1"), ("0x2", "0x0"), ("0x3", "0x0")]
    assert tree.find("memoryBacking/hugepages") is not None
    assert tree.find("devices/memballoon").get("freePageReporting") is None
    assert tree.find("devices/serial/log").get("file").startswith("/var/log/libvirt/qemu/")
    assert usage(xml).gpus[:3] == ("0000:3b:00.0", "0000:3b:00.1", "0000:3b:01.0")
    assert carried_record(xml, "/s").hardware == hardware
