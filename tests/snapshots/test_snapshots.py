"""Snapshots, clones and exports of real guests, as their users take them."""

import json

import libvirt
import pytest

from tests.lab.base import eventually, sh
from tests.lab.cluster import Refusal
from tests.lab.host import empty_disk
from tests.lab.images import COMMAND_LINE, agents_guest_files
from tests.lab.keepers import Keeper, instant_in
from tests.lab.tpm import DEFINE, READ, WRITE, ask_tpm

SITES = 2


@pytest.fixture(scope="module")
def web(cloud):
    cloud.api.secret("boot", {"ignition.yaml": b"#cloud-config\n"})
    return Keeper.make(cloud, "web", cloud.sites[0], ignitionRef={"name": "boot"})


def identity_of(keeper):
    seen = keeper.guest.run("cat /sys/class/net/eth0/address; hostname").split()
    return [keeper.id, keeper.address, *seen]


@pytest.mark.slow
def test_snapshots_are_restored_and_deleted_in_any_order(cloud, web):
    before = identity_of(web)
    first, second, third = (web.take(name) for name in ("first", "second", "third"))
    web.assert_writing()
    rows = web.snapshots()
    assert [(name, row["state"], row["consistency"]) for name, row in rows.items()] == [
        (name, "Ready", "Crash") for name in ("first", "second", "third")
    ]
    assert "first already" in cloud.operator.refused("snapshot", "create", "web", "first")
    assert "did you mean first" in cloud.operator.refused("snapshot", "restore", "web", "frist")
    assert "give --yes" in cloud.operator.refused("snapshot", "restore", "web", "first")

    present = web.rounds()
    assert web.restore("first") in first
    assert identity_of(web) == before
    (undo,) = web.undo_snapshots()
    assert web.instant_of(undo) >= present
    web.write_on()
    assert web.instant_of("second") in second
    web.snapshot("delete", "second", "--yes")
    web.snapshot("delete", "first", "--yes")
    web.assert_writing()
    assert web.restore("third") in third

    web.write_on()
    web.snapshot("delete", "third", "--yes")
    web.delete_undo_snapshots()
    eventually(lambda: web.most_layers() == 1)
    web.assert_writing()


@pytest.mark.slow
def test_disks_with_snapshots_grow_detach_and_migrate(cloud, web):
    api = cloud.api
    listed = api.get("Machine", "web")["spec"]["volumes"]
    api.patch("Machine", "web", spec={"volumes": [*listed, empty_disk("extra", device="odd")]})
    web.guest.run(f"echo kept | dd of={web.guest.disk('odd')} conv=fsync")
    taken = web.take("before")

    api.patch("Machine", "web", spec={"volumes": listed})
    api.await_devices("web", "root", "one", "two", "eth0")
    cloud.operator("resize", "web", "--disk", "one=8Mi")
    size_of_one = f"blockdev --getsize64 {web.guest.disk('odb')}"
    eventually(lambda: web.guest.run(size_of_one) == str(8 << 20))
    target = web.elsewhere()
    cloud.operator("migrate", "web")
    web.assert_only_on(target)
    web.assert_writing()

    assert web.restore("before") in taken
    web.delete_undo_snapshots()
    guest = web.guest
    assert guest.run(f"head -n1 {guest.disk('odd')}") == "kept"
    assert guest.run(f"blockdev --getsize64 {guest.disk('odb')}") == str(8 << 20)
    web.write_on()
    web.snapshot("delete", "before", "--yes")
    eventually(lambda: web.most_layers() == 1)
    web.assert_writing()


@pytest.mark.slow
def test_a_clone_has_an_identity_of_its_own_and_outlives_its_source(cloud, web, folder):
    before = web.rounds()
    said = cloud.operator("clone", "web", "copy")
    copy = Keeper(cloud, "copy").await_boot()
    assert f"copy is running at {copy.address}" in said
    assert before <= instant_in(copy.guest) <= web.rounds()
    assert not set(identity_of(copy)) & set(identity_of(web))
    eventually(lambda: web.snapshots() == {})
    copy.write_on()
    web.assert_writing()

    cloud.operator("export", "copy", folder / "one.vmdk", "--volume", "one")
    assert (
        json.loads(sh("qemu-img", "info", "--output=json", folder / "one.vmdk"))["format"] == "vmdk"
    )
    for volume in ("two", "root"):  # each while the last one's snapshot is being merged
        cloud.operator("export", "copy", folder / f"{volume}.qcow2", "--volume", volume)
    assert "exists already" in cloud.operator.refused("export", "copy", folder / "one.vmdk")
    assert "must end in" in cloud.operator.refused("export", "copy", folder / "one.txt")

    web.take("last")
    cloud.delete(web)
    cloud.api.await_gone("MachineSnapshot", "last")
    eventually(lambda: copy.site.traces_of(web.id) == [])
    copy.assert_writing()
    cloud.delete(copy)


@pytest.mark.slow
def test_an_agent_freezes_the_guest_and_a_tpm_goes_back_with_its_disks(cloud, folder):
    api, site = cloud.api, cloud.sites[0]
    files = {part: agents_guest_files() / part for part in ("kernel", "initramfs")}
    site.import_image("agent", files, COMMAND_LINE)
    api.put("MachineProfile", "pc", spec={"tpm": True, "readinessProbe": {"guestAgent": {}}})
    profile = {"annotations": {"poollet.dev/profile": "pc"}}
    cloud.machine("pc", site, [empty_disk("data")], image="agent", metadata=profile, power="Off")
    api.await_state("pc", "Shutdown")
    cloud.operator("snapshot", "create", "pc", "new")
    cloud.operator("start", "pc")
    pc = Keeper(cloud, "pc").await_boot()
    guest, disk = pc.guest, pc.guest.disk("odb")
    guest.run(f"mke2fs {disk}; mount -t ext4 {disk} /mnt; qemu-ga -d -p /dev/vport?p1")
    eventually(lambda: api.condition("pc", "GuestReady")["status"] == "True")
    for command in (DEFINE, WRITE):
        ask_tpm(guest, command)

    guest.run("echo only in the page cache >/mnt/file")
    assert "file systems frozen" in pc.snapshot("create", "frozen")
    assert guest.run("echo thawed >/mnt/file; cat /mnt/file") == "thawed"
    cloud.operator("export", "pc", folder / "data.raw", "--snapshot=frozen", "--volume=data")
    assert b"only in the page cache" in (folder / "data.raw").read_bytes()

    guest.domain.suspend()
    assert "as after a power cut" in pc.snapshot("create", "paused")
    assert pc.state_on(site) == libvirt.VIR_DOMAIN_PAUSED
    guest.domain.resume()

    for name, flags in (("twin", ["--keep-tpm"]), ("other", [])):
        cloud.operator("clone", "pc", name, "--snapshot=frozen", *flags)
        clone = Keeper(cloud, name).await_boot()
        assert (b"a secret".hex() in ask_tpm(clone.guest, READ)) == bool(flags)
        cloud.delete(clone)

    ask_tpm(guest, WRITE.replace(b"a secret".hex(), b"a change".hex()))
    cloud.operator("stop", "pc")
    assert "while it was off" in pc.snapshot("create", "off")
    pc.snapshot("restore", "frozen", "--yes")
    assert api.status("pc")["state"] == "Shutdown"
    cloud.operator("start", "pc")
    assert b"a secret".hex() in ask_tpm(pc.await_boot(2).guest, READ)
    pc.snapshot("restore", "new", "--yes")
    assert b"a secret".hex() not in ask_tpm(pc.await_boot(3).guest, READ)
    cloud.delete(pc)


def test_snapshots_count_against_a_quota_and_a_bad_request_changes_nothing(cloud):
    api = cloud.api.in_new_namespace()  # the quota would count what other tests have left
    spec = {"machineClassRef": {"name": "tiny"}, "volumes": [empty_disk("data", "8Mi")]}
    api.put("Machine", "small", spec=spec | {"power": "Off"})
    api.await_state("small", "Shutdown")
    api.put("ResourceQuota", "disks", spec={"hard": {"requests.storage": "20Mi"}})
    eventually(
        lambda: api.get("ResourceQuota", "disks")["metadata"]["annotations"]["poollet.dev/used"]
    )

    def is_refused():
        try:
            url = api.url("MachineSnapshot")
            api.send("POST", url, manifest | {"metadata": {"name": "probe"}}, dryRun="All")
        except Refusal as refusal:
            return "quota is too small" in str(refusal)

    manifest = {
        "apiVersion": "poollet.dev/v1alpha1",
        "kind": "MachineSnapshot",
        "spec": {"machineRef": {"name": "small"}},
    }
    cloud.operator("snapshot", "create", f"{api.namespace}/small", "one")
    eventually(is_refused)
    assert "8Mi more needed, 4Mi of 20Mi left" in cloud.operator.refused(
        "snapshot", "create", f"{api.namespace}/small"
    )
    api.delete("ResourceQuota", "disks")

    api.put("MachineSnapshot", "stray", spec={"machineRef": {"name": "nobody"}})
    eventually(lambda: api.get("MachineSnapshot", "stray")["status"]["state"] == "Failed")


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("power", ["Off", "On"])
def test_a_machine_has_any_number_of_clones_and_still_gets_snapshots(cloud, power):
    name, plain = f"golden-{power.lower()}", {"image": "idler", "networkInterfaces": []}
    cloud.machine(name, cloud.sites[0], [empty_disk("data")], power=power, **plain)
    cloud.api.await_state(name, "Running" if power == "On" else "Shutdown")
    for number in range(70):
        clone = Keeper(cloud, f"{name}-{number}")
        cloud.operator("clone", name, clone.name)
        domain = clone.guest.domain
        cloud.api.delete("Machine", clone.name)  # the trash goes on sharing its layers
        cloud.api.await_state(clone.name, "Terminating")
        domain.destroy()
    golden = Keeper(cloud, name)
    golden.snapshot("create", "still")
    assert golden.most_layers() < 20
