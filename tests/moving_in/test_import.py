"""VMs that virt-install has made, and their disks as Proxmox and VMware have them."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import tarfile

import pytest

from tests.lab import tpm
from tests.lab.base import eventually, scratch_folder, sh
from tests.lab.host import POOLLET
from tests.lab.images import uefi_disk
from tests.lab.installer import bios_installer
from tests.lab.sources import OVF, PROXMOX, UUID
from tests.lab.standalone import Standalone
from tests.lab.virt import Guest

MAC = "52:54:00:aa:bb:01"
VARIABLE = "/sys/firmware/efi/efivars/Mine-11111111-2222-3333-4444-555555555555"
MOUNT_VARIABLES = "mount -t efivarfs none /sys/firmware/efi/efivars"


@pytest.fixture(scope="module")
def site(shared_virt):
    sh("ip", "link", "add", "vmbr0", "up", "type", "bridge")
    flags = {"open_lan": "vmbr0:default", "libvirt_tpm_dir": tpm_dir(shared_virt)}
    with scratch_folder() as folder, Standalone(folder, shared_virt, **flags).started() as site:
        yield site
    sh("ip", "link", "del", "vmbr0")


def tpm_dir(virt):
    return virt.folder / "lib/libvirt/swtpm"


def importing(site, *arguments):
    places = f"--state-dir={site.state_dir}", f"--kubeconfig={site.state_dir}/kubeconfig"
    environment = os.environ | {"POOLLET_LIBVIRT_TPM_DIR": str(tpm_dir(site.virt))}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([POOLLET, "import", *arguments, *places], env=environment, **pipes)


def imported(site, *arguments, status=0):
    with importing(site, *arguments) as command:
        said = command.stdout.read()
    assert command.returncode == status, said
    assert "Traceback" not in said
    return said


def digests_of(*files):
    return [hashlib.sha256(each.read_bytes()).hexdigest() for each in files]


def assert_nothing_left(site, name):
    assert site.api.get("Machine", name) is None
    assert list(site.state_dir.glob("machines/.imports/*")) == []


@contextlib.contextmanager
def made_by_virt_install(virt, folder):
    """It runs, with UEFI, a TPM, a disk on SCSI that it boots from, and one on virtio."""
    sh("qemu-img", "convert", "-Oqcow2", uefi_disk(folder), folder / "system.qcow2")
    sh("truncate", "-s1G", folder / "data.img")
    firmware = "firmware=efi,firmware.feature0.name=secure-boot,firmware.feature0.enabled=no"
    sh(
        *("virt-install", "--connect", virt.uri, "--name=Old_VM", f"--uuid={UUID}", "--import"),
        *("--memory=192", "--vcpus=1", "--osinfo=debian11", "--virt-type=qemu", "--noautoconsole"),
        *("--boot", f"{firmware},nvram={folder}/vars.fd", "--tpm=emulator", "--graphics=none"),
        *("--controller=scsi,model=virtio-scsi", "--network", f"bridge=vmbr0,mac={MAC}"),
        *("--disk", f"{folder}/data.img,bus=virtio,format=raw"),
        *("--disk", f"{folder}/system.qcow2,bus=scsi,boot.order=1"),
        *("--serial", f"pty,log.file={folder}/serial.log"),
        env={"PATH": "/usr/bin:/usr/sbin", "HOME": str(folder)},
    )
    old = Guest(virt, UUID)
    try:
        yield old.await_boot()
    finally:
        for pool in virt.connection.listAllStoragePools():
            pool.destroy()
            pool.undefine()


@pytest.mark.slow
def test_a_libvirt_vm_comes_over_with_its_identity_and_data(site, folder):
    with made_by_virt_install(site.virt, folder) as old:
        old.run("echo precious | dd of=/dev/vda bs=1M seek=900 conv=fsync")
        old.run(rf"{MOUNT_VARIABLES}; printf '\7\0\0\0kept' >{VARIABLE}")
        for command in (tpm.DEFINE, tpm.WRITE):
            tpm.ask_tpm(old, command)
        (folder / "old.xml").write_text(old.domain.XMLDesc())
        assert "a running VM has" in imported(site, folder / "old.xml", status=1)
        old.run("(sleep 1; poweroff -f) & true")
        eventually(lambda: not old.domain.isActive())
    files = [folder / "system.qcow2", folder / "vars.fd", *tpm_dir(site.virt).glob("*/*/*.permall")]
    before = digests_of(*files)

    plan = imported(site, folder / "old.xml", "--dry-run")
    assert "UEFI with its variables, a TPM with its state" in plan
    assert_nothing_left(site, "old-vm")
    assert imported(site, folder / "old.xml").endswith("Start it with: poollet start old-vm\n")
    assert site.operator.rows()["old-vm"]["state"] == "Shutdown"
    assert "was imported with" in imported(site, folder / "old.xml", "again", status=1)
    site.operator("start", "old-vm")
    guest = site.guest("old-vm").await_boot()
    assert guest.id != UUID
    assert guest.run("cat /sys/class/net/eth0/address /sys/class/dmi/id/product_uuid").split() == [
        MAC,
        UUID,
    ]
    assert guest.run("dd if=/dev/vda bs=1M skip=900 count=1 2>/dev/null | head -n1") == "precious"
    assert guest.run(f"{MOUNT_VARIABLES}; tail -c4 {VARIABLE}; echo") == "kept"
    assert b"a secret".hex() in tpm.ask_tpm(guest, tpm.READ)
    assert [each.get("bus") for each in guest.xml.findall("devices/disk/target")] == [
        "scsi",
        "virtio",
    ]
    assert guest.xml.find("devices/interface/source").get("bridge") == "vmbr0"
    assert int(sh("du", "-sm", site.state_dir / "machines" / guest.id).split()[0]) < 64
    assert "boots from" in site.operator.refused("disk", "remove", "old-vm", "root", "--yes")

    site.operator("snapshot", "create", "old-vm")
    site.operator("delete", "old-vm", "--yes")
    site.operator("undelete", "old-vm")
    assert json.loads(site.operator("show", "old-vm", "-ojson"))["nics"][0]["mac"] == MAC
    assert f"type=1,uuid={UUID}" in guest.qemu.cmdline()
    site.operator("delete", "old-vm", "--yes", "--purge", "--no-wait")
    guest.domain.destroy()
    site.api.await_gone("Machine", "old-vm")
    assert digests_of(*files) == before


def test_a_proxmox_vm_boots_by_bios_and_a_failure_leaves_nothing(site, folder):
    bios_installer(folder)
    sh("truncate", "-s8M", folder / "boot")
    sh("qemu-img", "convert", "-Oqcow2", folder / "boot", folder / "vm-100-disk-0.qcow2")
    (folder / "100.conf").write_text(PROXMOX)
    assert "--disk virtio1=FILE" in imported(site, folder / "100.conf", status=1)
    (folder / "noise").write_bytes(os.urandom(1 << 19))
    short = imported(site, folder / "100.conf", f"--disk=virtio1={folder}/noise", status=1)
    assert "cut short, or another disk" in short
    (folder / "noise").write_bytes(os.urandom(1 << 20))
    sh("qemu-img", "convert", "-Oqcow2", folder / "noise", folder / "vm-100-disk-1.qcow2")
    os.truncate(folder / "vm-100-disk-1.qcow2", 1 << 20)
    assert "open-lan" in imported(site, folder / "100.conf", status=1)
    mapped = folder / "100.conf", "--network=vmbr1=default"
    assert "vm-100-disk-1.qcow2" in imported(site, *mapped, status=1).splitlines()[-1]
    assert_nothing_left(site, "shop")

    with (folder / "large").open("wb") as large:
        large.writelines([os.urandom(1 << 20)] * 600)
    with importing(site, *mapped, f"--disk=virtio1={folder}/large") as command:
        eventually(
            lambda: list(site.state_dir.glob("machines/.imports/*/*/disks/disk1/*")), every=0
        )
        command.send_signal(signal.SIGINT)
        assert command.wait() == 130
    assert_nothing_left(site, "shop")

    assert "- its snapshots before-upgrade" in imported(site, *mapped, "--disk=virtio1=none")
    site.operator("start", "shop")
    eventually(lambda: "booted from the disk" in site.guest("shop").serial_log)
    nics = json.loads(site.operator("show", "shop", "-ojson"))["nics"]
    assert [(each["network"], each["mac"]) for each in nics] == [
        ("vmbr0", "bc:24:11:00:00:01"),
        ("default", "bc:24:11:00:00:02"),
    ]


def test_an_ova_with_several_disks_comes_whole_or_not_at_all(site, folder):
    contents = [os.urandom(2 << 20), os.urandom(1 << 20) + bytes(1 << 20)]
    for number, content in enumerate(contents, 1):
        (folder / "raw").write_bytes(content)
        stream = "-Ovmdk", "-osubformat=streamOptimized"
        sh("qemu-img", "convert", *stream, folder / "raw", folder / f"disk{number}.vmdk")
    sh("gzip", folder / "disk2.vmdk")
    (folder / "box.ovf").write_text(OVF)
    names = "box.ovf", "disk1.vmdk", "disk2.vmdk.gz"

    def pack(digests):
        (folder / "box.mf").write_text(
            "".join(f"SHA256({n})= {d}\n" for n, d in zip(names, digests, strict=True))
        )
        with tarfile.open(folder / "box.ova", "w") as archive:
            for name in (*names, "box.mf"):
                archive.add(folder / name, name)
        (folder / "box.ova").chmod(0o644)
        return folder / "box.ova"

    digests = digests_of(*(folder / each for each in names))
    assert "does not match" in imported(site, pack([*digests[:2], "0" * 64]), status=1)
    assert_nothing_left(site, "box")
    imported(site, pack(digests))
    for name, content in zip(("root", "disk1", "disk2"), [*contents, bytes(4 << 20)], strict=True):
        site.operator("export", "box", folder / f"{name}.raw", f"--volume={name}")
        assert (folder / f"{name}.raw").read_bytes() == content
