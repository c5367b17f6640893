"""The VM that plays the host: two NUMA nodes, KVM, an IOMMU, and a PCI card to pass through."""

import contextlib
import uuid

from tests.lab.base import eventually, process, sh
from tests.lab.ssh import Shell, ssh_key

OUTSIDE = "192.0.2.1"
# The card's two functions, with their drivers.
CARD = {"0000:01:00.0": "e1000e", "0000:01:00.1": "snd_hda_intel"}
# Emulated, a service such as firewalld may take longer to start than systemd's 90 s.
_KERNEL_OPTIONS = "root=/dev/vda console=ttyS0 intel_iommu=on systemd.default_timeout_start_sec=900"
# With several CPUs in one thread, QEMU would give a nested guest some interrupts twice.
_HARDWARE = """
    -nodefaults -display none -m 3G -smp {cpus} -uuid {uuid}
    -accel tcg,thread=multi -machine q35,kernel-irqchip=split -cpu max,vendor=AuthenticAMD
    -object memory-backend-ram,id=m0,size=1536M -numa node,memdev=m0,cpus=0-{last_cpu}
    -object memory-backend-ram,id=m1,size=1536M -numa node,memdev=m1
    -device intel-iommu,intremap=on
    -device pcie-root-port,id=card,chassis=1
    -device e1000e,bus=card,addr=0.0,multifunction=on,romfile=
    -device ich9-intel-hda,bus=card,addr=0.1
    -netdev tap,id=lan,ifname={tap},script=no,downscript=no
    -device virtio-net-pci,netdev=lan,mac={mac},romfile=
    -device virtio-rng-pci
"""


def address_of(number):
    return f"192.0.2.{1 + number}"


def _qemu_of(root):
    """With two CPUs, Debian 12's crashes a kernel that patches its own code, as KVM makes it do."""
    libraries, share = root.path / "usr/lib/x86_64-linux-gnu", root.path / "usr/share"
    return [
        *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
        *(root.path / "usr/bin/qemu-system-x86_64", "-L", share / "qemu", "-L", share / "seabios"),
    ]


@contextlib.contextmanager
def booted(root, folder, number, cpus=1):
    """Gives a root shell in it. It has no route but to the tests and the other host."""
    tap, mac, address = f"lan{number}", f"02:00:00:00:00:0{number}", address_of(number)
    network = f"[Match]\nMACAddress={mac}\n[Network]\nAddress={address}/24\n"
    key, public_key = ssh_key(folder)
    root.write("root/.ssh/authorized_keys", public_key, 0o600)
    root.write("etc/hostname", f"host-{number}\n")
    root.write("etc/fstab", "/dev/vda / ext4 defaults 0 0\n")
    root.write("etc/systemd/network/lan.network", network)
    root.run("systemctl enable systemd-networkd")
    kernel, initramfs = root.as_disk(folder / "disk", "20G")
    sh("ip", "tuntap", "add", tap, "mode", "tap")
    sh("ip", "link", "set", tap, "up", "master", "lan")
    hardware = _HARDWARE.format(tap=tap, mac=mac, uuid=uuid.uuid4(), cpus=cpus, last_cpu=cpus - 1)
    command = [
        *(_qemu_of(root) if cpus > 1 else ["qemu-system-x86_64"]),
        *hardware.split(),
        *("-serial", f"file:{folder}/serial.log", "-kernel", kernel, "-initrd", initramfs),
        *("-append", _KERNEL_OPTIONS),
        *("-drive", f"file={folder}/disk,format=raw,if=virtio,cache=unsafe"),
    ]
    with process(*command, log=folder / "qemu.log") as qemu:
        shell = Shell(f"root@{address}", key)
        try:
            eventually(
                lambda: qemu.poll() is not None or shell.attempt("true").returncode == 0,
                900,
                every=2,
            )
            assert qemu.poll() is None, "QEMU has ended"
            yield shell
        finally:
            sh("ip", "link", "del", tap)
            print((folder / "qemu.log").read_text())
            print((folder / "serial.log").read_text(errors="replace")[-3000:])
