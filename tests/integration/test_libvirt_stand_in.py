"""What poollet relies on holds for the real libvirt and its stand-in alike."""

from unittest import mock

import libvirt
import pytest

from poollet.demo.tiny_guest import COMMAND_LINE
from poollet.runtime.hypervisor import monitor
from tests.lab.base import eventually
from tests.lab.images import guest_files
from tests.lab.virt import Guest
from tests.simulation.fake_libvirt import Domain, FakeLibvirt

UUID = "6f1c2a7e-0000-4000-8000-000000000001"
LIVE, INACTIVE = libvirt.VIR_DOMAIN_AFFECT_LIVE, libvirt.VIR_DOMAIN_XML_INACTIVE


@pytest.mark.parametrize("kind", ["real", "stand-in"])
def test_a_domains_life(kind, virt, folder, monkeypatch):
    if kind == "stand-in":
        monkeypatch.setattr("libvirt_qemu.qemuMonitorCommand", Domain.monitor)
    in_its_time = []
    fake = FakeLibvirt(lambda _: None, in_its_time.append, mock.Mock())
    connection = virt.connection if kind == "real" else fake.open()

    def after_a_while(check):
        while in_its_time:
            in_its_time.pop()()
        eventually(check)

    def refused(call, *arguments):
        with pytest.raises(libvirt.libvirtError) as refusal:
            call(*arguments)
        return refusal.value.get_error_code()

    for name in ("kernel", "initramfs"):
        (folder / name).write_bytes((guest_files() / name).read_bytes())
    (folder / "disk").write_bytes(bytes(4096))
    xml = (
        f"<domain type='qemu'><name>a</name><uuid>{UUID}</uuid><memory unit='MiB'>160</memory>"
        f"<os><type>hvm</type><kernel>{folder}/kernel</kernel><initrd>{folder}/initramfs</initrd>"
        f"<cmdline>{COMMAND_LINE}</cmdline></os><features><acpi/></features>"
        f"<devices><serial type='pty'><log file='{folder}/log'/></serial></devices></domain>"
    )
    disk = (
        f"<disk type='file'><driver type='raw'/><source file='{folder}/disk'/>"
        "<target dev='vda' bus='virtio'/><alias name='ua-d'/></disk>"
    )
    assert refused(connection.lookupByUUIDString, UUID) == libvirt.VIR_ERR_NO_DOMAIN
    assert refused(connection.secretLookupByUUIDString, UUID) == libvirt.VIR_ERR_NO_SECRET
    connection.defineXML(xml)
    domain = connection.lookupByUUIDString(UUID)
    assert domain.state()[0] == libvirt.VIR_DOMAIN_SHUTOFF
    refused(domain.attachDeviceFlags, disk, LIVE)
    domain.create()
    refused(domain.create)
    if kind == "real":
        Guest(virt, UUID).await_boot()

    refused(domain.attachDeviceFlags, disk.replace("/disk'", "/none'"), LIVE)
    domain.attachDeviceFlags(disk, LIVE)
    refused(domain.attachDeviceFlags, disk, LIVE)
    assert "ua-d" in monitor.aliases(domain)
    connection.defineXML(xml)
    assert ("ua-d" in domain.XMLDesc(), "ua-d" in domain.XMLDesc(INACTIVE)) == (True, False)
    domain.blockResize("vda", 8192, libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES)
    assert domain.blockInfo("vda")[0] == 8192
    domain.detachDeviceAlias("ua-d", LIVE)
    after_a_while(lambda: "ua-d" not in domain.XMLDesc())
    refused(domain.detachDeviceAlias, "ua-d", LIVE)
    assert "ua-d" not in monitor.aliases(domain)

    domain.shutdownFlags(libvirt.VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN)
    after_a_while(lambda: not domain.isActive())
    refused(domain.destroy)
    domain.undefineFlags(libvirt.VIR_DOMAIN_UNDEFINE_NVRAM)
    assert connection.listAllDomains() == []
