"""What is read from each kind of description."""

import pytest

from poollet.base.errors import Fatal
from poollet.importing.plan import disk_names
from poollet.importing.reading import read_vm
from tests.lab.sources import DOMAIN, OVF, PROXMOX, UUID

FILES = "mail.qcow2 vm-100-disk-0.qcow2 vm-100-disk-1 disk1.vmdk disk2.vmdk.gz sh"
AS_SAVED = [
    lambda text: text.replace("\n", "\r\n").encode(),
    lambda text: text.encode("utf-16"),
    lambda text: f"\N{BYTE ORDER MARK}\n{text}\n\n".encode(),
]


@pytest.fixture
def read(tmp_path):
    def read(content, **given):
        (tmp_path / "vm").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_vm(tmp_path / "vm", given, tmp_path)

    for name in FILES.split():
        (tmp_path / name).touch()
    return read


def disks_of(vm):
    return [(d.label, d.bus, d.file and d.file.format) for d in disk_names(vm).values()]


def test_a_domain(read):
    vm = read(DOMAIN)
    assert (vm.name, vm.cpus, vm.memory, vm.smbios_uuid) == ("mail", 2, 2 << 30, UUID)
    assert disks_of(vm) == [("hda", "sata", "qcow2")]
    assert [(n.mac, n.network, n.vlan) for n in vm.nics] == [("52:54:00:aa:bb:02", "br0", "7")]
    for lost in ("ide bus", "drive hdc", "rtl8139", "i440fx", "local time", "<hostdev>"):
        assert sum(lost in each for each in vm.losses) == 1, lost


def test_a_proxmox_config_gives_its_present_state(read):
    vm = read(PROXMOX.replace("order=ide2;scsi0", "order=virtio1;scsi0"))
    assert (vm.name, vm.cpus, vm.memory, vm.has_guest_agent) == ("shop", 1, 128 << 20, True)
    assert disks_of(vm) == [("virtio1", "virtio", "raw"), ("scsi0", "scsi", "qcow2")]
    for lost in ("cloud-init", "firewall of net0", "usb0", "before-upgrade"):
        assert sum(lost in each for each in vm.losses) == 1, lost


def test_an_ovf(read):
    vm = read(OVF)
    assert (vm.name, vm.cpus, vm.memory, vm.is_uefi) == ("Box", 1, 128 << 20, True)
    assert [(d.label, d.size) for d in vm.disks] == [("one", 0), ("two", 0), ("empty", 4 << 20)]
    assert [(n.mac, n.is_bridge) for n in vm.nics] == [("00:50:56:01:02:03", False)]


def test_another_file_is_read_in_the_format_of_its_name_and_never_wrongly_as_raw(read, tmp_path):
    as_raw = DOMAIN.replace("type='qcow2'", "type='raw'")
    for name in ("copy.qcow2", "copy.img"):
        (tmp_path / name).write_bytes(b"QFI\xfb\0\0\0\3")
    assert disks_of(read(as_raw, hda=str(tmp_path / "copy.qcow2"))) == [("hda", "sata", "qcow2")]
    for text, label in ((as_raw, "hda"), (PROXMOX, "scsi0")):
        with pytest.raises(Fatal, match="starts like qcow2"):
            read(text, **{label: str(tmp_path / "copy.img")})


@pytest.mark.parametrize("saved", AS_SAVED)
@pytest.mark.parametrize("text", [DOMAIN, PROXMOX, OVF])
def test_it_reads_the_same_however_it_was_saved(read, text, saved):
    as_saved, clean = read(saved(text)), read(text)
    assert as_saved == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (OVF.replace("disk1.vmdk", "/etc/passwd"), "lacks 'passwd'"),
        (OVF.replace("disk1.vmdk", "%2Fetc%2Fpasswd"), "lacks '/etc/passwd'"),
        (PROXMOX.replace("cores: 1", "vmstate: a:b"), "hibernated"),
        (PROXMOX.replace("cores: 1", "onboot: 1"), "would run twice"),
        (DOMAIN.replace("/elsewhere/mail.qcow2", "/bin/sh"), "may be /bin/sh or"),
        (PROXMOX.replace("BC:24", "01:24"), "no NIC's MAC"),
        (PROXMOX.replace("vm-100-disk-1", "vm-100-disk-0"), "would both be"),
        (DOMAIN.replace("mail.qcow2", "gone.qcow2"), "give --disk hda=FILE"),
        (DOMAIN[:-20], "malformed"),
        ("<html></html>", "no libvirt XML"),
        (b"QFI\xfb\0\0\0\3", "poollet image import"),
    ],
)
def test_a_refusal_names_the_cause(read, text, cause):
    with pytest.raises(Fatal, match=cause):
        read(text)
