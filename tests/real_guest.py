"""`./dev guest-test`: a Debian 13 guest with cloud-init, as a cloud image has it."""

import gzip
import os

import pytest
import yaml

from tests.lab.base import eventually, scratch_folder
from tests.lab.debian import CHECKOUT, DebianRoot
from tests.lab.images import download_then_leave_the_network, uefi_disk
from tests.lab.ssh import Shell, ssh_key
from tests.lab.tutorial import follow_tutorial

pytestmark = pytest.mark.timeout(1800)
PACKAGES = (
    "linux-image-cloud-amd64",
    "systemd-sysv",
    "dbus",
    "udev",
    "cloud-init",
    "netplan.io",
    "openssh-server",
    "qemu-guest-agent",
    "sudo",
    "e2fsprogs",
    "iproute2",
)


@pytest.fixture(scope="session", autouse=True)
def _private_network(debian):
    download_then_leave_the_network()


@pytest.fixture(scope="session")
def debian():
    """Its root file system's image, its kernel and its initramfs."""
    root = DebianRoot("guest", *PACKAGES).make()
    root.write("etc/cloud/cloud.cfg.d/seed-only.cfg", "datasource_list: [NoCloud]\n")
    root.write("etc/fstab", "")
    root.write("etc/resolv.conf", "")
    with scratch_folder() as folder:
        yield folder / "disk", *root.as_disk(folder / "disk", "2G")


@pytest.fixture
def host(make_host, api, debian):
    api.put("MachineClass", "medium", capabilities={"cpu": min(2, os.cpu_count()), "memory": "1Gi"})
    host = make_host(network_interface_plugin_name="bridge", guest_agent_type="Qemu").start()
    disk, kernel, initramfs = debian
    booted_by = f"--kernel={kernel}", f"--initramfs={initramfs}"
    command_line = "--command-line=root=/dev/vda rw console=ttyS0"
    assert host.cli("image", "import", "debian", disk, *booted_by, command_line).returncode == 0
    return host


def test_a_nic_that_is_added_later_comes_up_at_the_next_boot_and_nothing_runs_twice(
    host, api, folder
):
    key, public_key = ssh_key(folder)
    config = {"disable_root": False, "ssh_authorized_keys": [public_key]}
    config["runcmd"] = ["echo once >>/first-boot"]
    api.secret("boot", {"ignition.yaml": f"#cloud-config\n{yaml.safe_dump(config)}".encode()})
    first, second = api.nic("eth0", "10.1.0.5"), api.nic("eth1", "10.2.0.5", network="other")
    host.machine("web", nics=[first], image="debian", size="medium", ignitionRef={"name": "boot"})
    shell = Shell("root@10.1.0.5", key)
    boot = shell.await_boot()
    shell.attempt("cloud-init status --wait")
    host_key = shell("cat /etc/ssh/ssh_host_ed25519_key.pub")

    host.edit("web", networkInterfaces=[first, second])
    api.await_devices("web", "root", "eth0", "eth1")
    seed = host.state_dir / f"machines/{host.guest('web').id}/seed.raw"
    eventually(lambda: seed.read_bytes().count(b"macaddress") == 2)
    shell.attempt("systemctl reboot")
    shell.await_boot(other_than=boot)
    shell.attempt("cloud-init status --wait")
    eventually(lambda: "10.2.0.5/24" in shell("ip address"))
    assert shell("cat /first-boot /etc/ssh/ssh_host_ed25519_key.pub") == f"once\n{host_key}"
    assert shell("ip route get 192.0.2.1").split()[1:3] == ["via", "10.1.0.1"]


def test_the_example_gives_a_login_and_a_data_disk_and_the_guest_agent_shuts_it_down(
    host, api, folder
):
    key, public_key = ssh_key(folder)
    example = (CHECKOUT / "examples/cloud-image.yaml").read_text()
    filled = example.replace("YOUR-PUBLIC-KEY", public_key.strip()).replace("host-1", host.pool)
    for each in yaml.safe_load_all(filled):
        if each["kind"] == "Secret":  # packed, as some tools do
            api.secret(
                "shop", {"user-data": gzip.compress(each["stringData"]["user-data"].encode())}
            )
        elif each["kind"] != "MachineClass":
            api.apply(each)
    shell = Shell("admin@10.79.0.10", key)
    shell.await_boot()
    shell.attempt("cloud-init status --wait")
    mounted = shell("findmnt --noheadings --output SOURCE /srv")
    assert shell(f"cat /sys/block/{mounted.removeprefix('/dev/')}/serial").startswith("odb-")

    shell("sudo systemctl mask --now systemd-logind")  # so that only the agent hears the request
    eventually(
        lambda: (
            host.guest("shop").xml.find("devices/channel/target[@state='connected']") is not None
        )
    )
    host.edit("shop", power="Off")
    api.await_state("shop", "Shutdown")
    assert "ShutdownFailed" not in dict(api.events("shop"))
    assert "power was cut" not in host.log


def test_the_tutorial_ends_in_a_login(folder, virt, debian):
    root, kernel, initramfs = debian
    disk = uefi_disk(folder, kernel, initramfs, "root=/dev/vda2 rw console=ttyS0", root)
    ssh = f'command ssh -F /dev/null -o UserKnownHostsFile={folder}/hosts "$@"'
    assert "Hello from web" in follow_tutorial(folder, virt, disk, ssh)
