"""From `launch` to `delete` on a standalone host, by users at other computers."""

import hashlib
import socket
import subprocess

import pytest
import yaml
from PIL import Image

from poollet.api.compute import MACHINE_PATH, SUBRESOURCES
from poollet.demo.tiny_guest import GREETING
from tests.lab.base import eventually, free_ports, process, scratch_folder, sh, side_by_side
from tests.lab.cluster import Refusal
from tests.lab.controller import await_reason, ephemeral_nic, fleet
from tests.lab.host import POOLLET, https_session
from tests.lab.images import uefi_disk
from tests.lab.installer import FROM_CD, FROM_DISK, bios_installer
from tests.lab.standalone import Standalone, User
from tests.lab.web import Web

SMALL = "--memory=192Mi"
MADE_BY_LAUNCH = ("Machine", "Secret", "Network", "Prefix", "NetworkInterface", "MachineProfile")


@pytest.fixture(scope="module")
def site(shared_virt):
    flags = {"cpu_overcommit": 8, "gc_vm_graceful_shutdown_timeout": "6s"}
    with scratch_folder() as folder, Standalone(folder, shared_virt, **flags).started() as site:
        site.import_tiny_guest("tiny")
        yield site


@pytest.fixture
def api(site):
    api = site.api.in_new_namespace()
    yield api
    api.send("DELETE", api.url("MachineDeployment"))
    api.send("DELETE", api.url("Machine"))


@pytest.fixture
def user(site, api):
    """The operator, whose context has the test's namespace."""
    config = yaml.safe_load((site.state_dir / "kubeconfig").read_text())
    config["contexts"][0]["context"]["namespace"] = api.namespace
    return User(site.folder, yaml.safe_dump(config))


@pytest.fixture
def web(folder):
    with Web(folder / "web").started() as web:
        yield web


def http_get(user, name):
    """By the way that ssh takes."""
    command = [POOLLET, "tunnel", name, "80"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=user.environment, **pipes) as tunnel:
        tunnel.stdin.write(b"GET / HTTP/1.0\r\n\r\n")
        tunnel.stdin.flush()
        return tunnel.stdout.read().decode()


def test_a_vm_is_launched_by_url_resized_restarted_and_deleted(site, api, user, web, folder):
    stream = "-Ovmdk", "-osubformat=streamOptimized"
    sh("qemu-img", "convert", *stream, uefi_disk(folder), folder / "disk.vmdk")
    checksum = hashlib.sha256((folder / "disk.vmdk").read_bytes()).hexdigest()
    url = f"{web.serve(folder / 'disk.vmdk')}#sha256={checksum}"
    said = user("launch", url, "web", SMALL, "--disk=64Mi")
    (address,) = user.rows()["web"]["addresses"]
    assert said == f"web is running at {address}, in pool alone.\nLog in with: poollet ssh web\n"
    public_key = (user.home / ".ssh/id_ed25519.pub").read_text().split()[1]
    assert public_key in http_get(user, "web")  # the tiny guest serves its first-boot data
    assert GREETING in user("logs", "web")
    assert "Waits for:\n  nothing" in user("explain", "web")
    assert "has no screen" in user.refused("screen", "web")
    guest = site.guest("web", api.namespace)
    assert site.virt.connection.listAllNetworks()[0].XMLDesc().count("mode='nat'") == 1
    guest.run("echo kept | dd of=/dev/vda bs=1M seek=60 conv=fsync")
    identity = "cat /sys/class/net/eth0/address /sys/block/vda/serial"
    before, qemu = guest.run(identity), guest.qemu

    assert "too little free memory" in user.refused("resize", "web", "--memory=900Gi")
    assert user.rows()["web"]["class"] == "1cpu-192mi"
    assert site.api.get("MachineClass", "1cpu-900gi") is None
    assert "can't shrink" in user.refused("resize", "web", "--disk=root=50Mi")
    assert "next start" in user("resize", "web", "--cpus=2", "--memory=256Mi", "--disk=root=80Mi")
    assert user.rows()["web"]["note"] == "RestartRequired"
    assert guest.run("nproc; cat /sys/block/vda/size") == f"1\n{80 << 11}"
    assert guest.qemu == qemu

    user("restart", "web")
    guest.await_boot(2)
    assert guest.run("nproc") == "2"
    assert guest.xml.findtext("memory") == str(256 << 10)
    assert guest.run(identity) == before
    assert guest.run("dd if=/dev/vda bs=1M skip=60 2>/dev/null | head -n1") == "kept"
    assert api.condition("web", "HardwareApplied")["status"] == "True"

    user("stop", "web")
    assert user.rows()["web"]["state"] == "Shutdown"
    assert "is Shutdown" in user.refused("ssh", "web")
    user("start", "web")
    assert guest.domain.isActive()
    words = {
        "_POOLLET_COMPLETE": "complete_bash",
        "COMP_WORDS": "poollet stop w",
        "COMP_CWORD": "2",
    }
    assert sh(POOLLET, env=user.environment | words) == "web\n"
    assert "did you mean web?" in user.refused("delete", "wbe", "--yes")
    assert "give --yes" in user.refused("delete", "web")
    user("delete", "web", "--yes")
    assert guest.id not in site.virt.domain_ids()
    eventually(lambda: not api.list("Secret") and not api.list("NetworkInterface"))


def test_a_launch_that_fails_says_why_and_leaves_nothing(site, api, user, web):
    assert "HTTP 404" in user.refused("launch", web.url("missing.qcow2"), "web", "--memory=200Mi")
    eventually(lambda: not any(api.list(kind) for kind in MADE_BY_LAUNCH))
    assert site.api.get("MachineClass", "1cpu-200mi") is None
    assert "did you mean 2048Mi?" in user.refused("launch", "tiny", "--memory=2048")
    assert "there is no Network" in user.refused("launch", "tiny", "--network=office")


def test_the_manifests_of_a_dry_run_give_the_same_and_a_probe_tells_readiness(site, api, user):
    probe = {"http": {}, "periodSeconds": 1, "failureThreshold": 2}
    api.put("MachineProfile", "web", spec={"readinessProbe": probe})
    manifests = user("launch", "tiny", "web", SMALL, "--profile=web", "--dry-run")
    assert api.list("Machine") == []
    for manifest in yaml.safe_load_all(manifests):
        api.apply(manifest)
    eventually(lambda: api.condition("web", "GuestReady")["status"] == "True")
    assert user.rows()["web"]["ready"] is True
    guest = site.guest("web", api.namespace).await_boot()
    guest.run("rm /www/index.html")
    api.await_condition("web", "answers GET / with HTTP 404", "GuestReady")
    guest.run("killall httpd")
    api.await_condition("web", "refuses connections to port 80", "GuestReady")
    assert "refuses connections" in user("explain", "web")


def test_a_rollout_whose_guests_boot_but_do_not_serve_stops_by_itself(site, api):
    site.api.put("MachineClass", "tiny", capabilities={"cpu": 1, "memory": "160Mi"})
    api.put("Network", "net", {"annotations": {"poollet.dev/plugin": "bridge"}})
    api.put("Prefix", "net", spec={"prefix": "10.61.0.0/24"})

    def roll_out(profile, port):
        api.put("MachineProfile", profile, spec={"readinessProbe": {"tcp": {"port": port}}})
        disk = {"name": "root", "localDisk": {"image": "tiny"}}
        machine = {"volumes": [disk], "networkInterfaces": [ephemeral_nic("eth0", "net")]}
        spec = fleet(1, profile, machine)
        spec["template"]["metadata"]["annotations"] = {"poollet.dev/profile": profile}
        api.put("MachineDeployment", "web", spec=spec)

    roll_out("good", 80)
    await_reason(api, "MachineDeployment", "web", "Complete")
    (old,) = api.list("Machine")
    roll_out("bad", 81)
    (new,) = eventually(
        lambda: (
            {each["metadata"]["name"] for each in api.list("Machine")} - {old["metadata"]["name"]}
        )
    )
    eventually(lambda: "refuses connections" in api.condition(new, "GuestReady")["message"])
    status = api.get("MachineDeployment", "web")["status"]
    assert (status["replicas"], status["readyReplicas"]) == (2, 1)
    assert api.get("Machine", old["metadata"]["name"])["metadata"].get("deletionTimestamp") is None


@pytest.mark.slow
def test_an_iso_installs_itself_on_the_screen_and_the_disk_boots_after_ejection(
    site, api, user, web, folder
):
    def colour():
        user("screen", "pc", "--png", folder / "screen.png")
        return Image.open(folder / "screen.png").getpixel((100, 100))

    def shows(wanted):
        return all(abs(a - b) < 8 for a, b in zip(colour(), wanted, strict=True))

    url = web.serve(bios_installer(folder))
    manifests = list(yaml.safe_load_all(user("launch", url, "pc", SMALL, "--dry-run")))
    (profile,) = [each for each in manifests if each["kind"] == "MachineProfile"]
    profile["spec"] |= {"firmware": "BIOS", "diskBus": "sata", "bootOrder": ["installer", "root"]}
    profile["spec"]["readinessProbe"] = {"serial": {"text": "from the"}}
    for manifest in manifests:
        api.apply(manifest)
    eventually(lambda: api.condition("pc", "GuestReady")["status"] == "True")
    guest = site.guest("pc", api.namespace)
    assert "installed from the CD" in guest.serial_log
    eventually(lambda: shows(FROM_CD))
    assert guest.qemu.net_connections("inet") == []

    profile["spec"]["cdroms"][0]["ejected"] = True
    api.apply(profile)
    eventually(lambda: guest.xml.find("devices/disk/target[@dev='sdb']/../source[@file]") is None)
    assert list(site.state_dir.glob(f"machines/{guest.id}/media/*")) == []
    user("restart", "pc")
    eventually(lambda: "booted from the disk" in guest.serial_log)
    eventually(lambda: shows(FROM_DISK))

    (port,) = free_ports(1)
    command = POOLLET, "screen", "pc", f"--port={port}"
    with process(*command, log=folder / "viewer", env=user.environment):
        eventually(lambda: "point a VNC viewer" in (folder / "viewer").read_text())
        with socket.create_connection(("127.0.0.1", port), timeout=30) as viewer:
            assert viewer.recv(12) == b"RFB 003.008\n"


def test_a_tenant_uses_its_own_machines_within_its_quota_and_no_one_elses(site, folder):
    shop = site.tenant(
        "shop", "--cpus=64", "--memory=1Gi", "--disk=1Gi", "--machines=3", "--share=tiny"
    )
    blog = site.tenant("blog")
    site.api.inside("shop").put("MachineProfile", "desk", spec={"screen": True})
    shop("launch", "tiny", "web", "--memory=384Mi", "--disk=600Mi", "--profile=desk")
    assert "ssh_authorized_keys" in http_get(shop, "web")
    assert GREETING in shop("logs", "web")
    assert "last status" not in shop("explain", "web")
    shop("screen", "web", "--png", folder / "screen.png")
    assert list(shop.rows()) == ["web"]
    assert "web" in site.operator.rows()

    launch = "launch", "tiny", "more", "--disk=100Mi"
    assert "memory: 768Mi more needed, 640Mi of 1Gi left" in shop.refused(*launch, "--memory=768Mi")
    assert "424Mi of 1Gi left" in shop.refused("resize", "web", "--disk=root=2Gi")
    assert "has only" in shop.refused("resize", "web", "--cpus=64")
    assert shop.rows()["web"]["class"] == "1cpu-384mi"
    assert "a tenant's class has" in shop.refused(*launch, "--memory=201Mi")
    assert len(site.api.inside("shop").list("Secret")) == 1

    assert blog.rows() == {}
    for command in (["logs"], ["console"], ["stop"], ["delete", "--yes"], ["ssh"], ["screen"]):
        assert "forbidden" in blog.refused(*command, "shop/web")
    assert "forbidden" in blog.refused("launch", "tiny", "shop/other")
    assert "forbidden" in blog.refused("list", "-A")
    assert "forbidden" in blog.refused("tenant", "create", "wiki")
    # The same at the host's own doors, which the commands did not get to.
    token = yaml.safe_load((blog.home / ".kube/config").read_text())["users"][0]["user"]["token"]
    machine = f"https://{site.flags['address']}{MACHINE_PATH.format(namespace='shop', name='web')}"
    for subresource in SUBRESOURCES:
        with https_session(site.state_dir) as session:
            reply = session.get(machine + subresource, headers={"Authorization": f"Bearer {token}"})
        assert reply.status_code == 403, subresource
    shop("delete", "web", "--yes", "--no-wait")


def test_a_binding_to_edit_is_enough_and_sizes_are_binary_and_can_be_added(site, api):
    api.put("ServiceAccount", "ann")
    subject = {"kind": "ServiceAccount", "name": "ann", "namespace": api.namespace}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"}
    api.put("RoleBinding", "ann", subjects=[subject], roleRef=role)
    config = yaml.safe_load((site.state_dir / "kubeconfig").read_text())
    config["users"][0]["user"] = {"token": api.token("ann")}
    config["contexts"][0]["context"]["namespace"] = api.namespace
    ann = User(site.folder, yaml.safe_dump(config))
    ann("launch", "tiny", "web", "--memory=128M", "--disk=128M")
    assert ann.rows()["web"]["class"] == "1cpu-128mi"
    ann("logs", "web")
    ann("resize", "web", "--disk=root=+200Mi")
    assert site.guest("web", api.namespace).domain.blockInfo("vda")[0] == 328 << 20


def test_quotas_hold_in_a_burst(site):
    site.api.put("MachineClass", "tiny", capabilities={"cpu": 1, "memory": "160Mi"})
    for name, quota in (("cpus", "--cpus=5"), ("count", "--machines=5")):
        site.tenant(name, quota)
        api = site.api.inside(name)

        def create(number, api=api):
            spec = {"machineClassRef": {"name": "tiny"}, "machinePoolSelector": {"fits": "none"}}
            try:
                api.inside(api.namespace).put("Machine", f"m{number}", spec=spec)
            except Refusal as refusal:
                return str(refusal)

        refusals = list(filter(None, side_by_side(create, range(24), threads=24)))
        assert len(api.list("Machine")) == 5
        assert all("quota" in each for each in refusals)
        api.delete("Machine", api.list("Machine")[0]["metadata"]["name"])
        eventually(lambda create=create: not create(99))
    used = site.api.inside("cpus")
    eventually(
        lambda: (
            used.get("ResourceQuota", "poollet")["metadata"]["annotations"]["poollet.dev/used"]
            == "requests.cpu=5"
        )
    )


def test_a_hosts_command_says_so_on_a_computer_without_libvirt(user):
    assert "is for a Linux host" in user.refused("halt")
