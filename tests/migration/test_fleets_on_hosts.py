"""A MachineGroup of real guests, with its hook and drains. Each test goes on from the last."""

import types

import pytest

from tests.lab.base import eventually
from tests.lab.cloud import Traveller
from tests.lab.controller import await_reason, ephemeral_nic, fleet
from tests.lab.host import empty_disk
from tests.lab.images import COMMAND_LINE, agents_guest_files

SITES = 2
# It notes each occasion on the data disk, and does not end while /busy is there.
SCRIPT = (
    "[ ! -e /broken ] || { echo the queue is stuck >&2; exit 3; }; "
    "while [ -e /busy ]; do sleep .1; done; "
    "echo $(OCCASION) | dd of=/dev/vdb seek=1 conv=sync,fsync"
)

pytestmark = pytest.mark.slow


def put_group(api, version, replicas=2, **hook):
    machine = {
        "volumes": [
            {"name": "root", "localDisk": {"image": "agent", "sizeLimit": "4Mi"}},
            empty_disk("data", "4Mi"),
        ],
        "networkInterfaces": [ephemeral_nic("eth0", "net")],
    }
    hook = {"command": ["/bin/sh", "-c", SCRIPT], **hook}
    spec = fleet(replicas, version, machine, beforeRemoval=hook, spread={})
    spec["template"]["metadata"]["annotations"] = {"poollet.dev/profile": "agent"}
    api.put("MachineGroup", "db", spec=spec)


def make_ready(cloud, name, other_than=""):
    """Its probe is the guest agent, which only the test starts."""

    def new_vm():
        member = Traveller(cloud, name)
        assert cloud.api.status(name)["machineID"]
        return member.id != other_than and member

    member = eventually(new_vm).await_boot()
    member.guest.run("mkdir -p /var/run; qemu-ga -d -p /dev/vport?p1")
    eventually(lambda: cloud.api.condition(name, "GuestReady")["status"] == "True")
    return member


def sectors(member, disk):
    return member.guest.run(f"head -c 1024 /dev/{disk} | tr -d '\\0'").split()


def write(member, disk, text):
    member.guest.run(f"echo {text} | dd of=/dev/{disk} conv=sync,fsync")


@pytest.fixture(scope="module")
def group(cloud):
    files = {part: agents_guest_files() / part for part in ("kernel", "initramfs")}
    for site in cloud.sites:
        site.import_image("agent", files, COMMAND_LINE)
    cloud.api.put("MachineProfile", "agent", spec={"readinessProbe": {"guestAgent": {}}})
    put_group(cloud.api, "1")
    yield types.SimpleNamespace(members=[make_ready(cloud, f"db-{n}") for n in range(2)])
    cloud.assert_no_tracebacks()


def test_a_failing_hook_holds_a_replacement_that_then_keeps_address_and_data(cloud, group):
    api, old = cloud.api, group.members[1]
    assert old.site is not group.members[0].site
    address, site = old.address, old.site
    write(old, "vda", "system")
    write(old, "vdb", "precious")
    cloud.operator("snapshot", "create", "db-1", "earlier")
    old.guest.run("touch /broken /busy")

    said = cloud.operator.refused("delete", "db-1", "--yes")
    assert "it exited with 3: 'the queue is stuck'" in said
    assert "the queue is stuck" in await_reason(api, "MachineGroup", "db", "HookFailed")
    old.guest.run("rm /broken")
    put_group(api, "1", timeoutSeconds=1)
    api.await_condition("db-1", "it has not ended within 1 s")
    site.restart()
    cloud.controller.kill()
    assert old.guest.run("rm /busy; echo alive") == "alive"
    eventually(lambda: "poollet.dev/hook-passed" in str(api.get("Machine", "db-1")))
    put_group(api, "1")
    cloud.controller.start()

    new = group.members[1] = make_ready(cloud, "db-1", old.id)
    assert (new.address, new.site) == (address, site)
    assert sectors(new, "vda") == []
    assert sectors(new, "vdb") == ["precious", "replace"]
    assert site.traces_of(old.id) == list(site.state.glob("legacies/*")) == []


def test_a_member_that_is_scaled_away_keeps_its_disk_for_its_return(cloud, group):
    api, old = cloud.api, group.members[1]
    put_group(api, "1", replicas=1)
    api.await_state("db-1", "Shutdown")
    await_reason(api, "MachineGroup", "db", "Complete")
    assert "--discard-disks gives them up" in cloud.operator.refused("delete", "db-1", "--yes")
    api.delete("Machine", "db-1")
    eventually(lambda: Traveller(cloud, "db-1").id != old.id)
    api.await_state("db-1", "Shutdown")
    old = Traveller(cloud, "db-1")
    put_group(api, "1")
    new = group.members[1] = make_ready(cloud, "db-1", old.id)
    assert sectors(new, "vdb") == ["precious", "delete"]


def test_a_drain_runs_the_hook_and_stops_no_more_than_the_group_allows(cloud, group):
    api, (first, second) = cloud.api, group.members
    stuck = {"machinePoolSelector": {"fits": "nowhere"}}
    for member in group.members:
        api.patch("Machine", member.name, spec=stuck)
    cloud.operator("drain", second.site.pool, "--stop")
    assert api.status("db-1")["state"] == "Shutdown"
    said = cloud.operator.refused("drain", first.site.pool, "--stop", "--timeout=1s")
    assert "waiting for MachineGroup default/db to spare it" in said
    assert first.guest.run("echo alive") == "alive"

    for member in group.members:
        cloud.operator("uncordon", member.site.pool)
    cloud.operator("start", "db-1")
    assert sectors(second.await_boot(2), "vdb") == ["precious", "stop"]


def test_deleting_the_group_runs_no_hook_and_leaves_only_the_trash(cloud, group):
    sites = [member.site for member in group.members]
    group.members[0].guest.run("touch /broken")
    cloud.api.delete("MachineGroup", "db")
    for member, site in zip(group.members, sites, strict=True):
        cloud.api.await_gone("Machine", member.name)
        assert [each.parent.name for each in site.traces_of(member.id)] == [".trash"]
        assert list(site.state.glob("legacies/*")) == []
    cloud.api.await_gone("NetworkInterface", "db-0-eth0")


def test_a_hook_says_that_the_guests_agent_blocks_commands(cloud, group):
    put_group(cloud.api, "1", replicas=1)
    member = make_ready(cloud, "db-0")
    blocking = "qemu-ga -d -p /dev/vport?p1 -b guest-exec,guest-exec-status"
    member.guest.run(f"killall qemu-ga; while pidof qemu-ga; do sleep .2; done; {blocking}")
    assert "allow it in /etc/sysconfig/qemu-ga" in cloud.operator.refused("delete", "db-0", "--yes")
