"""From the package to a login, and a VM of libvirt's brought over, with no option and no YAML."""

import asyncio
import json

import pytest

from poollet.controlplane.programs import find_programs
from poollet.demo.tiny_guest import GREETING
from tests.host.image import installation_lines
from tests.host.vm import OUTSIDE, booted
from tests.lab.base import eventually, scratch_folder, sh
from tests.lab.debian import cloud_guest
from tests.lab.images import COMMAND_LINE, bios_disk, guest_files
from tests.lab.mirror import debians_mirror
from tests.lab.sites import lan
from tests.lab.terminal import terminal

pytestmark = pytest.mark.timeout(3600)
TIMEOUT = 1200  # guests here are emulated twice over
MAC = "52:54:00:aa:bb:03"
OLD = f"""
<domain type='kvm'><name>old</name><memory unit='MiB'>192</memory>
<os><type machine='pc'>hvm</type></os><features><acpi/></features><devices>
<disk type='file'><source file='/srv/system.raw'/><target dev='vda' bus='virtio'/></disk>
<disk type='file'><driver type='qcow2'/><source file='/srv/data.qcow2'/>
<target dev='vdb' bus='virtio'/></disk>
<interface type='user'><mac address='{MAC}'/><model type='virtio'/></interface>
</devices></domain>
"""


@pytest.fixture(scope="module")
def shell(debian_root):
    """The host has no way out, so it has its download of Kubernetes, and poollet's packages."""
    programs = asyncio.run(find_programs(print))
    with scratch_folder() as folder, lan():
        kernel, initramfs = cloud_guest().as_disk(folder / "root", "2G")
        options = "root=/dev/vda2 rw console=ttyS0 systemd.default_timeout_start_sec=900"
        image = bios_disk(folder / "debian.raw", kernel, initramfs, options, folder / "root")
        tiny = guest_files() / "kernel", guest_files() / "initramfs"
        bios_disk(debian_root.path / "srv/system.raw", *tiny, COMMAND_LINE)
        sh("mkdir", "-p", cache := debian_root.path / "srv/cache")
        sh("cp", "-a", programs["kube-apiserver"].parents[1], programs["etcd"].parent, cache)
        with (
            debians_mirror(folder / "mirror", OUTSIDE, image),
            booted(debian_root, folder, 1) as shell,
        ):
            sh("rm", "-r", cache, debian_root.path / "srv/system.raw")
            shell.attempt("systemctl is-system-running --wait")
            shell("cat >>/etc/hosts", (folder / "mirror/hosts").read_text())
            shell(
                "cat >>/etc/ssl/certs/ca-certificates.crt", (folder / "mirror/ca.crt").read_text()
            )
            shell("dpkg --purge poollet; rm -r /etc/poollet; mv /srv/cache /var/cache/poollet")
            yield shell
            print(shell.attempt("journalctl -n80 -u poollet; poollet logs web | tail -n40").stdout)


def test_three_commands_lead_from_the_package_to_a_login(shell):
    assert "Next: poollet init" in shell(installation_lines())
    assert shell("poollet init").endswith("Next: poollet launch debian/13 web")
    state = "systemctl show -p MainPID poollet; cat /etc/poollet/config.yaml"
    before = shell(state)
    assert "already" in shell("poollet init")
    assert shell(state) == before
    assert "Log in with: poollet ssh web" in shell("poollet launch debian/13 web")
    assert eventually(lambda: shell("poollet ssh web hostname"), TIMEOUT, every=5) == "web"
    shell("poollet stop web --no-wait")


def test_a_libvirt_vm_comes_over_and_the_days_commands_work(shell):
    shell("printf 'precious\\n' >/srv/raw; qemu-img convert -Oqcow2 /srv/raw /srv/data.qcow2")
    shell("virsh define /dev/stdin && virsh dumpxml old >old.xml", OLD)
    shell("poollet import old.xml && poollet start old")
    eventually(lambda: GREETING in shell("poollet logs old"), TIMEOUT, every=5)
    shell("poollet disk add old more --size 1G && poollet nic add old second --network default")
    with terminal(*shell.at_a_terminal("poollet console old")) as console:
        console.ask_the_guest()
        assert console.run("cat /sys/class/net/eth0/address; head -n1 /dev/vdb").split() == [
            MAC,
            "precious",
        ]
        eventually(lambda: console.run("ls -d /sys/block/vd* /sys/class/net/eth* | wc -l") == "5")
    assert MAC in shell("poollet show old")
    assert json.loads(shell("poollet pools -o json"))[0]["machines"] == 2
    assert "old" in shell("poollet top")
    assert "default/old" in shell("virsh list --title")
    shell("poollet disk remove old more --yes && poollet nic remove old second")
