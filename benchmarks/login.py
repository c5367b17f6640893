"""From one command to an SSH login in a Debian guest, beside `virt-install`."""

import contextlib
import random
import subprocess

import yaml

from benchmarks.lab import ROUNDS
from benchmarks.results import FLOOR, Row
from tests.lab.base import eventually, sh
from tests.lab.debian import cloud_guest
from tests.lab.images import uefi_disk
from tests.lab.ssh import ssh_key
from tests.lab.standalone import Standalone

_ADDRESS = "192.168.77.2"
_SSH = "ssh", "-F/dev/null", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"


def login(lab):
    row = Row("`launch` to an SSH login, beside `virt-install`")
    root = lab.folder / "root"
    kernel, initramfs = cloud_guest().as_disk(root, "2G")
    image = uefi_disk(lab.folder, kernel, initramfs, "root=/dev/vda2 rw console=ttyS0", root)
    key, public_key = ssh_key(lab.folder)
    site = lab.enter(Standalone(lab.folder, lab.virt, cpu_overcommit=8).started())
    assert site.cli("image", "import", "debian", image).returncode == 0
    site.api.put("MachineClass", "plain", capabilities={"cpu": 1, "memory": "1Gi"})
    # virt-install leaves its seed there, and the lab's libvirt has a /var/lib/libvirt of its own.
    sh("mkdir", f"/proc/{lab.virt.libvirtd().pid}/root/var/lib/libvirt/boot")
    sh("ip", "link", "add", "by-hand", "up", "type", "bridge")
    lab.stack.callback(sh, "ip", "link", "del", "by-hand")
    sh("ip", "address", "add", "192.168.77.1/24", "dev", "by-hand")

    def by_poollet(name):
        with row.timing():
            wishes = "--class=plain", f"--ssh-key={key}.pub", "--wait=ready"
            site.operator("launch", "debian", name, *wishes)
            site.operator("ssh", "-i", key, name, "true")
        site.guest(name).domain.suspend()

    def by_virt_install(name):
        disk = lab.folder / f"{name}.qcow2"
        sh("qemu-img", "create", "-qfqcow2", "-b", image, "-Fraw", disk)
        with row.timing(FLOOR):
            _virt_install(lab, name, disk, public_key)
            eventually(lambda: _logs_in(key), timeout=900, every=0.5)
        lab.virt.connection.lookupByName(name).destroy()

    for number in range(min(ROUNDS, 3)):
        for boot in random.sample([by_poollet, by_virt_install], 2):
            boot(f"web-{number}")
    return (row,)


def _virt_install(lab, name, disk, public_key):
    user_data, network = lab.folder / "user-data", lab.folder / "network-config"
    user_data.write_text(f"#cloud-config\n{yaml.safe_dump({'ssh_authorized_keys': [public_key]})}")
    nic = {"match": {"name": "e*"}, "addresses": [f"{_ADDRESS}/24"]}
    network.write_text(yaml.safe_dump({"version": 2, "ethernets": {"first": nic}}))
    sh(
        "/usr/bin/virt-install",
        f"--connect={lab.virt.uri}",
        f"--name={name}",
        "--import",
        f"--disk={disk},format=qcow2",
        f"--cloud-init=user-data={user_data},network-config={network}",
        "--osinfo=linux2020",
        "--memory=1024",
        "--vcpus=1",
        "--boot=firmware=efi,firmware.feature0.name=secure-boot,firmware.feature0.enabled=no",
        "--tpm=none",
        "--network=bridge=by-hand",
        "--graphics=none",
        "--noautoconsole",
    )


def _logs_in(key):
    with contextlib.suppress(subprocess.TimeoutExpired):
        command = [*_SSH, "-oBatchMode=yes", "-i", key, f"debian@{_ADDRESS}", "true"]
        return subprocess.run(command, capture_output=True, timeout=60).returncode == 0
    return False
