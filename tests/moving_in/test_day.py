"""A day's work on two hosts, by commands alone."""

import json
import os
import re

import pytest
import yaml

from tests.e2e.test_commands import kubectl
from tests.lab.base import eventually, sh
from tests.lab.cloud import Traveller
from tests.lab.images import COMMAND_LINE, guest_files
from tests.lab.standalone import User

SITES = 2
SMALL = "--class=tiny", "--network=net"


@pytest.fixture(scope="module")
def web(cloud):
    """Its image comes from a laptop, to the host that it does not run on."""
    (cloud.folder / "disk").write_bytes(os.urandom(1 << 20) + bytes(3 << 20))
    files = [f"--{part}={guest_files() / part}" for part in ("kernel", "initramfs")]
    files += [cloud.folder / "disk", f"--command-line={COMMAND_LINE}"]
    cloud.operator("image", "import", "team/base", *files, "--pool=host-2")
    cloud.operator("launch", "team/base", "web", *SMALL, "--pool=host-1")
    return Traveller(cloud, "web").await_boot()


def shown(cloud, name):
    return json.loads(cloud.operator("show", name, "-ojson"))


def holders(cloud):
    return {
        row["name"]: row["pools"] for row in json.loads(cloud.operator("image", "list", "-ojson"))
    }


def test_disks_and_nics_come_and_go_and_are_shown(cloud, web):
    user, guest = cloud.operator, web.guest
    assert user("disk", "add", "web", "data", "--size=8M") == 'web has disk "data"\n'
    guest.run(f"echo precious | dd of={guest.disk('odb')} conv=fsync")
    assert "already" in user.refused("disk", "add", "web", "data", "--size=8M")
    user("nic", "add", "web", "second", "--network=net")
    details = shown(cloud, "web")
    assert [(each["name"], each["size"]) for each in details["disks"]] == [
        ("root", 4 << 20),
        ("data", 8 << 20),
    ]
    macs = [each["mac"] for each in details["nics"]]
    eventually(lambda: guest.run("cat /sys/class/net/eth*/address").split() == macs)
    assert re.search(rf"eth0 +net +Attached +{macs[0]} +{web.address}\n", user("show", "web"))

    assert "from an image" in user.refused("disk", "remove", "web", "root", "--yes")
    assert "give --yes" in user.refused("disk", "remove", "web", "data")
    assert "did you mean second?" in user.refused("nic", "remove", "web", "secnd")
    user("disk", "remove", "web", "data", "--yes")
    user("nic", "remove", "web", "second")
    assert guest.run("ls -d /sys/block/vd* /sys/class/net/eth* | wc -l") == "2"
    user("disk", "add", "web", "data", "--size=8M")
    assert guest.run(f"head -n1 {guest.disk('odb')}") == "precious"
    user("disk", "remove", "web", "data", "--yes")
    assert "there is no Network" in user.refused("nic", "add", "web", "third", "--network=none")


def test_launch_makes_another_network_for_a_subnet(cloud):
    asked = "launch", "team/base", "--network=back", "--dry-run"
    assert "--subnet CIDR` makes one" in cloud.operator.refused(*asked)
    made = yaml.safe_load_all(cloud.operator(*asked, "--subnet=10.9.0.0/24"))
    specs = {each["kind"]: each.get("spec") for each in made if each["metadata"]["name"] == "back"}
    assert (sorted(specs), specs["Prefix"]["prefix"]) == (["Network", "Prefix"], "10.9.0.0/24")


def test_hosts_and_their_load_are_shown(cloud, web):
    user = cloud.operator

    def first_pool():
        return json.loads(user("pools", "-ojson"))[0]

    eventually(lambda: first_pool()["memory"]["used"] == 160 << 20)
    pool = first_pool()
    assert (pool["state"], pool["cordoned"], pool["machines"]) == ("Ready", False, 1)
    assert pool["cpus"] == {"used": 1, "free": 16 * os.cpu_count() - 1}
    space = os.statvfs(cloud.folder)
    assert pool["disk"]["free"] == pytest.approx(space.f_bavail * space.f_frsize, rel=0.2)
    assert re.search(r"host-1 +Ready +no +192.0.2.11 +1 +1 +\d+ +160MiB", user("pools"))
    assert re.search(
        r"host-1 .* 1/\d+ +160Mi/\S+ +\S+i/\S+i",
        kubectl(cloud.cluster.kubeconfig, "get", "machinepools"),
    )
    assert "default/web" in sh("virsh", "-c", web.site.virt.uri, "list", "--title")

    writing = "dd if=/dev/zero of=/dev/vda bs=64k seek=32 count=1 conv=fsync 2>/dev/null"
    web.guest.run(f"(while [ ! -e /stop ]; do {writing}; done) & true")
    (load,) = json.loads(user("top", "-ojson"))
    web.guest.run("touch /stop")
    assert (load["name"], load["pool"]) == ("web", "host-1")
    assert load["cpus"] > 0
    assert load["diskWrite"] > 0
    assert load["memory"] > 20 << 20
    blog = User(cloud.folder, user("tenant", "create", "blog"))
    assert json.loads(blog("top", "-ojson")) == []
    assert "may not list machines" in blog.refused("top", "-n", "default")


def test_a_template_reaches_any_host_and_only_those_that_have_a_use_for_it(cloud, web):
    user, (first, second) = cloud.operator, cloud.sites
    assert holders(cloud)["team/base:latest"] == ["host-1", "host-2"]
    web.guest.run("echo golden | dd of=/dev/vda conv=fsync")
    assert "give --replace" in user.refused("image", "publish", "web", "team/base")
    assert "stop web first" in user.refused("image", "publish", "web", "golden")
    user("stop", "web")
    user("image", "publish", "web", "golden")
    assert holders(cloud)["golden:latest"] == ["host-1"]
    assert "none of that pool's Machines" in second.cli("image", "pull", "golden").stderr
    blog = User(cloud.folder, user("tenant", "create", "blog"))
    assert "may not create machineimages" in blog.refused(
        "image", "import", "own", cloud.folder / "disk"
    )

    # Under a name of which the second host has an older image.
    user("image", "publish", "web", "team/base", "--replace")
    user("launch", "team/base", "copy", *SMALL, "--pool=host-2")
    copy = Traveller(cloud, "copy").await_boot()
    assert copy.guest.run("head -n1 /dev/vda") == "golden"
    cloud.delete(copy)

    first.stop()
    refused = first.cli("image", "import", "golden", cloud.folder / "disk")
    first.start()
    assert "golden:latest stays as it was" in refused.stderr

    user("image", "rm", "team/base", "--yes")
    eventually(lambda: "team/base:latest" not in holders(cloud))
    (stored,) = (
        e
        for e in json.loads(first.cli("image", "list", "-ojson").stdout)
        if "golden:latest" in e["names"]
    )
    with (first.state / "images" / stored["digest"].replace(":", "-") / "kernel").open(
        "r+b"
    ) as file:
        file.write(b"tampered")
    assert "other files than were imported" in user.refused(
        "launch", "golden", *SMALL, "--pool=host-2"
    )


def test_a_clone_goes_to_another_pool_namespace_and_network(cloud, web):
    user, shop = cloud.operator, cloud.api.in_new_namespace()
    user("start", "web")
    eventually(
        lambda: web.guest.run("echo cloned | dd of=/dev/vda conv=fsync; echo $?").endswith("0")
    )
    shop.put("Network", "lab")
    shop.put("Prefix", "lab", spec={"prefix": "10.9.0.0/24"})
    name = f"{shop.namespace}/copy"
    assert "Start it with" in user(
        "clone", "web", name, "--no-start", "--network=lab", "--pool=host-2"
    )
    details = shown(cloud, name)
    assert (details["state"], details["pool"]) == ("Shutdown", "host-2")
    assert details["addresses"][0].startswith("10.9.0.")
    user("export", name, cloud.folder / "copy.raw")
    assert (cloud.folder / "copy.raw").read_bytes().startswith(b"cloned\n")

    user("snapshot", "create", "web", "private")
    source = {"snapshotRef": {"name": "private"}, "snapshotNamespace": "default"}
    shop.put(
        "MachineRestore",
        "theft",
        spec=source | {"machineRef": {"name": "thief"}, "newMachine": True},
    )
    spec = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": "host-1"}}
    shop.put("Machine", "thief", {"annotations": {"poollet.dev/starts-from": "theft"}}, spec=spec)
    eventually(lambda: "there is no MachineSnapshot" in str(shop.get("MachineRestore", "theft")))
