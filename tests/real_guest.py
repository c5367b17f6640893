"""`./dev guest-test`: a Debian 13 guest with cloud-init, as a cloud image has it."""

import asyncio
import gzip
import os
import re
import shlex
import shutil

import pytest
import yaml
from PIL import Image

from poollet.controlplane.programs import from_conda_forge
from tests.lab.base import ROOT, eventually, scratch_folder, sh
from tests.lab.debian import DebianRoot, cloud_guest
from tests.lab.images import bios_disk, download_then_leave_the_network, uefi_disk
from tests.lab.installer import bootable_iso
from tests.lab.manual import blocks, follow_manual
from tests.lab.sources import VMX
from tests.lab.ssh import Shell, ssh_key
from tests.lab.standalone import Standalone
from tests.lab.web import Web

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="session", autouse=True)
def _private_network(debian, opentofu, converter):
    download_then_leave_the_network()


@pytest.fixture(scope="session")
def debian():
    """Its root file system's image, its kernel and its initramfs."""
    root = cloud_guest()
    with scratch_folder() as folder:
        yield folder / "disk", *root.as_disk(folder / "disk", "2G")


@pytest.fixture(scope="session")
def opentofu():
    """The folder of its program. Its provider lies beside that."""
    return asyncio.run(from_conda_forge(["opentofu", "terraform-provider-kubernetes"], print))


@pytest.fixture(scope="session")
def converter():
    """virt-v2v needs a kernel and many services, so it gets a root of its own."""
    return DebianRoot("v2v", "virt-v2v", "linux-image-amd64", "ovmf").make()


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
    example = (ROOT / "examples/cloud-image.yaml").read_text()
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


@pytest.fixture(scope="session")
def cloud_image(debian):
    root, kernel, initramfs = debian
    with scratch_folder() as folder:
        yield uefi_disk(folder, kernel, initramfs, "root=/dev/vda2 rw console=ttyS0", root)


@pytest.fixture
def site(folder, virt):
    with Standalone(folder, virt, cpu_overcommit=2).started() as site:
        yield site


@pytest.fixture
def web(folder):
    with Web(folder / "web").started() as web:
        yield web


@pytest.mark.timeout(3600)
def test_the_manual_keeps_a_file_through_a_move_the_trash_and_a_backup(folder, cloud_image):
    said = follow_manual(folder, cloud_image, blocks())
    assert re.search(r"Mem: +1\.9Gi", said["4. Resize it"])
    assert "web has moved to pool host-2" in said["Migration, maintenance and lost hosts"]
    for heading in ("Migration, maintenance and lost hosts", "After a fire"):
        assert "Hello from web" in said[heading]
    assert said["Tenants"].endswith("\ncart\n")


def test_a_tenants_guest_on_a_lan_tells_its_addresses_and_unseals_after_a_power_cycle(
    folder, virt, web, cloud_image
):
    sh("ip", "link", "add", "br0", "up", "type", "bridge")
    sh("ip", "addr", "add", "192.168.50.2/24", "dev", "br0")
    with Standalone(folder, virt, open_lan="br0:shop").started() as site:
        shop, api = (
            site.tenant("shop", "--cpus=2", "--disk=20Gi", "--share=*"),
            site.api.inside("shop"),
        )
        lan = {"plugin": "lan", "bridge": "br0", "subnets": "192.168.50.0/24"}
        lan |= {"gateway": "192.168.50.2", "dns": "192.168.50.2"}
        api.put("Network", "office", {"annotations": {f"poollet.dev/{k}": lan[k] for k in lan}})
        api.put("Prefix", "office", spec={"prefix": "192.168.50.64/28"})
        api.put("MachineProfile", "vault", spec={"tpm": True, "readinessProbe": {"guestAgent": {}}})
        (folder / "user-data").write_text("#cloud-config\nbootcmd: [touch /run/theirs]\n")
        key, _ = ssh_key(folder)
        said = shop(
            "launch",
            web.serve(cloud_image),
            "vault",
            "--profile=vault",
            "--network=office",
            f"--ssh-key={key}.pub",
            f"--user-data={folder}/user-data",
        )
        assert "vault is ready at 192.168.50.66" in said

        def run(script):
            return shop("ssh", "-i", key, "vault", f"sudo sh -ec {shlex.quote(script)}").strip()

        assert "default via 192.168.50.2" in run("ls /run/theirs; ip route")
        run("ip address add 192.168.50.99/24 dev $(ls /sys/class/net | grep ^e)")
        eventually(lambda: "192.168.50.66,192.168.50.99(guest)" in shop("list"))
        primary = "tpm2_createprimary -Q -c primary"
        run(f"{primary}; echo secret | tpm2_create -Q -C primary -i- -u public -r sealed")
        shop("stop", "vault")
        shop("start", "vault")
        load = "tpm2_load -Q -C primary -u public -r sealed -c loaded"
        assert run(f"{primary}; {load}; tpm2_unseal -c loaded") == "secret"
    sh("ip", "link", "del", "br0")


def test_opentofu_makes_a_machine_and_ansible_reaches_it(site, web, folder, cloud_image, opentofu):
    user = site.operator
    manifests = yaml.safe_load_all(user("launch", "any", "--dry-run"))
    for shared in (each for each in manifests if each["kind"] not in ("Secret", "Machine")):
        site.api.apply(shared)
    provider = next(opentofu.parent.rglob("terraform-provider-kubernetes_v*"))
    place = folder / "plugins/registry.opentofu.org/hashicorp/kubernetes/0.0.1/linux_amd64"
    place.mkdir(parents=True)
    (place / "terraform-provider-kubernetes").symlink_to(provider)
    key, public_key = ssh_key(folder)
    settings = {"image": web.serve(cloud_image), "ssh_key": public_key.strip()}
    environment = user.environment | {f"TF_VAR_{name}": text for name, text in settings.items()}
    shutil.copy(ROOT / "examples/opentofu/main.tf", folder)

    def tofu(*arguments):
        return sh(opentofu / "tofu", *arguments, "-no-color", cwd=folder, env=environment)

    tofu("init", f"-plugin-dir={folder}/plugins")
    tofu("apply", "-auto-approve")
    assert user.rows()["app"]["state"] == "Running"
    assert "No changes" in tofu("plan")
    user("ssh", "-i", key, "app", "true")
    inventory = "-i", ROOT / "examples/ansible-inventory.py", f"--private-key={key}", "--timeout=99"
    environment |= {"LC_ALL": "C.UTF-8"}
    said = sh("ansible", *inventory, "pool_alone", "-a", "hostname", env=environment, input="")
    assert said.endswith(">>\napp\n")
    tofu("destroy", "-auto-approve")
    assert user.rows() == {}


def test_what_virt_v2v_has_converted_is_imported_and_boots(site, converter, debian):
    """virt-v2v insists on GRUB's files, though this guest boots by SYSLINUX."""
    folder = converter.path / "srv"
    converter.run("rm -rf /srv/*; mkdir /srv/out")
    root, kernel, initramfs = debian
    sh("cp", "--sparse=always", root, folder / "root")
    edits = ["mkdir /boot/grub", "cd /boot/grub", "write /dev/null grub.cfg", "cd /usr/sbin"]
    edits += ["rm update-initramfs"]  # which would take minutes
    edits += [f"symlink {name} /usr/bin/true" for name in ("grub-mkconfig", "update-initramfs")]
    sh("debugfs", "-wf-", folder / "root", input="\n".join(edits))
    options = "root=/dev/vda2 rw console=ttyS0"
    disk = bios_disk(folder / "old.raw", kernel, initramfs, options, folder / "root")
    sh("qemu-img", "convert", "-Ovmdk", disk, folder / "old.vmdk")
    (folder / "old.vmx").write_text(VMX)
    settings = "LIBGUESTFS_BACKEND=direct LIBGUESTFS_BACKEND_SETTINGS=force_tcg"
    converter.run(f"{settings} virt-v2v -i vmx /srv/old.vmx -o local -os /srv/out")
    done = site.cli("import", folder / "out/old.xml", "--network=VM Network=default")
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    site.operator("start", "old")
    guest = site.guest("old")
    assert guest.xml.find("devices/interface/mac").get("address") == "00:50:56:01:02:03"
    eventually(lambda: "login:" in guest.serial_log, timeout=600, every=2)


def test_an_iso_boots_by_uefi_fills_the_disk_and_is_ejected(site, web, folder):
    disk = uefi_disk(folder)
    sh("dd", f"if={disk}", f"of={folder}/fat", "bs=1M", "skip=1", "count=45")
    iso = bootable_iso(
        folder / "fat", folder / "setup.iso", efi=True, platform_id=0xEF, boot_load_size=0
    )
    user, api = site.operator, site.api
    assert "poollet screen pc" in user("launch", web.serve(iso), "pc", "--disk=64Mi")
    guest = site.guest("pc").await_boot()
    guest.run("printf '\\033[41m\\033[2J' >/dev/tty1")  # all red
    user("screen", "pc", "--png", folder / "screen.png")
    assert Image.open(folder / "screen.png").getpixel((300, 300)) == (170, 0, 0)

    gateway = guest.run("until ip route | grep -q via; do sleep 1; done; ip route").split()[2]
    with Web(folder / "files", gateway).started() as files:
        guest.run(f"wget -qO /dev/vda {files.serve(disk)}; sync", timeout=300)
    (profile,) = api.list("MachineProfile")
    cdroms = [profile["spec"]["cdroms"][0] | {"ejected": True}]
    api.patch("MachineProfile", profile["metadata"]["name"], spec={"cdroms": cdroms})
    eventually(lambda: guest.xml.find("devices/disk/target[@dev='sdb']/../source[@file]") is None)
    user("restart", "pc")
    guest.await_boot(2)


def test_secure_boot_starts_a_signed_loader(site, web, folder):
    disk = uefi_disk(folder)
    shim = ROOT / ".tools/shim-signed/usr/lib/shim/shimx64.efi.signed"
    sh("mcopy", "-o", "-i", f"{disk}@@1M", shim, "::EFI/BOOT/bootx64.efi")
    site.api.put("MachineProfile", "secure", spec={"secureBoot": True})
    site.operator("launch", web.serve(disk), "pc", "--profile=secure")
    # Only the loader knows that name.
    eventually(lambda: "grubx64.efi" in site.guest("pc").serial_log, timeout=300)
