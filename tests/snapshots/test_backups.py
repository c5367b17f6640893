"""Backups to a real S3 server and to a folder, and Volumes that the controller makes in Ceph."""

import base64
import contextlib
import json
import os
import re
import subprocess

import pytest
import requests

from tests.lab.base import ROOT, eventually, sh
from tests.lab.cloud import frozen
from tests.lab.controller import await_reason, await_status
from tests.lab.host import empty_disk
from tests.lab.keepers import PASSWORD, Keeper, backup_target, instant_in, last_record
from tests.lab.standalone import Standalone

SITES = 1
MANUAL = ROOT / "docs/how-to/backups.md"


@pytest.fixture(scope="module")
def ceph(cloud):
    limits = {"iops": 500, "tps": "50Mi"}
    cloud.api.put("VolumeClass", "fast", capabilities=limits, resizePolicy="ExpandOnly")
    cloud.ceph.offer(cloud.api, **{"poollet.dev/trash-seconds": "3600"})
    await_status(cloud.api, "VolumePool", "ceph", "state", "Available")
    return cloud.ceph


def volume_spec(size="4Mi", **more):
    return {"volumeClassRef": {"name": "fast"}, "resources": {"storage": size}, **more}


def made(api, name, **spec):
    """Gives its access."""
    api.put("Volume", name, spec=volume_spec(**spec))
    return await_status(api, "Volume", name, "state", "Available")["access"]


def image_of(access):
    return access["volumeAttributes"]["image"]


def read_with_key(api, ceph, access, image):
    """None if the key of that access does not open it."""
    data = api.get("Secret", access["secretRef"]["name"])["data"]
    user, key = (base64.b64decode(data[part]).decode() for part in ("userID", "userKey"))
    command = ["rbd", "-c", ceph.config, "--id", user, "--key", key, "export", image, "-"]
    done = subprocess.run(command, capture_output=True)
    return None if done.returncode else done.stdout.rstrip(b"\0")


def test_volumes_are_made_grown_limited_copied_and_moved_to_the_trash(cloud, ceph, folder):
    api = cloud.api
    (folder / "disk").write_bytes(b"an OS".ljust(1 << 20, b"\0"))
    state = f"--state-dir={cloud.controller.flags['state_dir']}"
    cloud.operator("image", "import", "os", folder / "disk", state)
    first = made(api, "first", dataSource={"osImage": {"image": "os"}})
    assert read_with_key(api, ceph, first, image_of(first)) == b"an OS"
    notes = json.loads(ceph.run("rbd", "image-meta", "list", "--format=json", image_of(first)))
    assert (notes["conf_rbd_qos_iops_limit"], notes["conf_rbd_qos_bps_limit"]) == (
        "500",
        "52428800",
    )

    other = api.in_new_namespace()
    theirs = made(other, "first", dataSource={"osImage": {"image": "os"}})
    assert read_with_key(other, ceph, theirs, image_of(first)) is None
    assert len(re.findall("poollet-image-", ceph.run("rbd", "list", "pool"))) == 1

    api.put("Volume", "first", spec=volume_spec("6Mi"))
    await_status(api, "Volume", "first", "resources", {"storage": "6Mi"})
    assert ceph.size(image_of(first)) == 6 << 20
    api.put("Volume", "first", spec=volume_spec("5Mi"))
    assert "can't shrink" in await_reason(api, "Volume", "first", "NotChanged")

    api.put("VolumeSnapshot", "kept", spec={"volumeRef": {"name": "first"}})
    assert await_status(api, "VolumeSnapshot", "kept", "state", "Ready")["size"] == "6Mi"
    api.delete("Volume", "first")
    api.await_gone("Volume", "first")
    assert image_of(first).partition("/")[2] in ceph.run("rbd", "trash", "list", "pool")
    assert image_of(first).partition("/")[2] not in ceph.run("ceph", "auth", "ls")

    source = {"volumeSnapshotRef": {"name": "kept"}}
    api.put("Volume", "second", spec=volume_spec("4Mi", dataSource=source))
    assert "smaller than the 6Mi" in await_reason(api, "Volume", "second", "NotMade")
    second = made(api, "second", size="6Mi", dataSource=source)
    api.delete("VolumeSnapshot", "kept")
    api.await_gone("VolumeSnapshot", "kept")
    assert read_with_key(api, ceph, second, image_of(second)) == b"an OS"

    # Only what is ours, and whose time is up, leaves the trash.
    ceph.run("rbd", "create", "--size=1M", "pool/theirs")
    ceph.run("rbd", "trash", "move", "pool/theirs")
    ceph.offer(api, **{"poollet.dev/trash-seconds": "0"})
    other.delete("Volume", "first")
    other.await_gone("Volume", "first")

    def has_left_the_trash():
        api.patch("VolumePool", "ceph", metadata={"labels": {"look": os.urandom(4).hex()}})
        return image_of(theirs).partition("/")[2] not in ceph.run("rbd", "trash", "list", "pool")

    eventually(has_left_the_trash, every=1)
    assert len(ceph.run("rbd", "trash", "list", "pool").splitlines()) == 3


@pytest.mark.slow
def test_an_encrypted_volume_is_cloned_and_backed_up_but_never_stored_in_the_clear(
    cloud, ceph, folder
):
    api = cloud.api
    api.secret("luks", {"encryptionKey": b"open sesame\n"})  # as from a file
    spec = volume_spec(encryption={"secretRef": {"name": "luks"}})
    in_ceph = {"name": "two", "ephemeral": {"volumeTemplate": {"spec": spec}}}
    cloud.machine("vault", cloud.sites[0], [empty_disk("one"), in_ceph])
    vault = Keeper(cloud, "vault").await_boot()
    read = f"head -c4 {vault.guest.disk('odc')}; blockdev --getsize64 {vault.guest.disk('odc')}"
    vault.guest.run(f"echo gold | dd of={vault.guest.disk('odc')} conv=fsync")
    access = api.get("Volume", "vault-two")["status"]["access"]
    stored = read_with_key(api, ceph, access, image_of(access))
    assert stored.startswith(b"LUKS")
    assert b"gold\n" not in stored

    backup_target(api, "safe", folder)
    vault.snapshot("create", "--to=safe")
    cloud.operator("clone", "vault", "twin")
    cloud.delete(vault)
    vault.snapshot("restore", "--from=safe")
    for name in ("twin", "vault"):
        assert Keeper(cloud, name).await_boot().guest.run(read) == f"gold{4 << 20}"
        cloud.delete(Keeper(cloud, name))


def metric(host, name):
    text = requests.get(f"http://{host}:9090/metrics", timeout=10).text
    return sum(map(float, re.findall(rf"^{name}\S* (\S+)$", text, re.MULTILINE)))


@pytest.mark.slow
def test_a_schedule_keeps_so_many_and_tells_of_a_target_that_fails(cloud, folder):
    api = cloud.api
    labelled = {"labels": {"backup": "often"}}
    plain = {"image": None, "power": "Off", "networkInterfaces": []}
    cloud.machine("small", cloud.sites[0], [empty_disk("data", "1Mi")], metadata=labelled, **plain)
    api.await_state("small", "Shutdown")
    small = Keeper(cloud, "small")
    cloud.sites[0].restart(metrics_bind_address=":9090", metrics_secure="false")
    cloud.controller.kill()
    cloud.controller.flags |= {"metrics_bind_address": "127.0.0.1:9090", "metrics_secure": "false"}
    cloud.controller.start()
    backup_target(api, "shelf", folder / "shelf")
    spec = {"selector": {"matchLabels": {"backup": "often"}}, "keep": 1, "keepBackups": 1}
    spec["targetRef"] = {"name": "shelf"}

    api.put("SnapshotSchedule", "often", spec=spec | {"cron": "61 * * * *"})
    assert "bad minute" in await_reason(api, "SnapshotSchedule", "often", "Invalid")
    api.put("SnapshotSchedule", "often", spec=spec | {"cron": "*/5 * * * * *"})
    assert "the backup of small.often-" in await_reason(api, "SnapshotSchedule", "often", "Failed")
    eventually(lambda: metric(cloud.sites[0].address, "poollet_failing_backups") >= 1)
    assert metric("127.0.0.1", "poollet_schedule_behind") == 1

    (folder / "shelf").mkdir()
    seen = set()

    def has_replaced_a_backup():
        now = small.snapshots("--from=shelf")
        seen.update(now)
        return len(now) == 1 and len(seen) > 1

    eventually(has_replaced_a_backup)
    await_reason(api, "SnapshotSchedule", "often", "OnTime")
    with frozen(cloud.sites[0].process):
        api.patch("SnapshotSchedule", "often", spec={"overdueAfterSeconds": 1})
        assert "of small" in await_reason(api, "SnapshotSchedule", "often", "Overdue")
        api.patch("SnapshotSchedule", "often", spec={"cron": "0 0 29 2 *"})
    eventually(lambda: [row["backup"] for row in small.snapshots().values()] == ["shelf"])
    api.delete("SnapshotSchedule", "often")

    # A namesake pushes out none of them.
    before = small.snapshots("--from=shelf")
    cloud.delete(small)
    cloud.machine("small", cloud.sites[0], [empty_disk("data", "1Mi")], **plain)
    api.await_state("small", "Shutdown")
    backup = {"targetRef": {"name": "shelf"}, "series": "often", "keep": 1}
    for name in ("blank", "blank-again"):
        api.put("MachineSnapshot", name, spec={"machineRef": {"name": "small"}, "backup": backup})
        eventually(lambda name=name: name in small.snapshots("--from=shelf"))
    eventually(lambda: set(small.snapshots("--from=shelf")) == {max(before), "blank-again"})
    eventually(lambda: not small.snapshots()["blank"]["backup"])
    assert small.snapshots()["blank-again"]["backup"] == "shelf"
    assert "several Machines" in cloud.operator.refused(
        "snapshot", "restore", "small", "--from=shelf"
    )

    backup_target(api, "shelf", folder / "shelf", namespaces=["others"])
    for command in (("list", "--from=shelf"), ("create", "small", "--to=shelf")):
        assert "does not list the namespace default" in cloud.operator.refused("snapshot", *command)
    cloud.delete(small)


def test_a_volume_of_a_static_class_is_not_resized(cloud, ceph):
    cloud.api.put("VolumeClass", "fixed")
    spec = volume_spec(volumeClassRef={"name": "fixed"})
    in_ceph = {"name": "data", "ephemeral": {"volumeTemplate": {"spec": spec}}}
    fixed = cloud.machine("fixed", cloud.sites[0], [in_ceph], image=None, power="Off")
    cloud.api.await_state("fixed", "Shutdown")
    assert "is not ExpandOnly" in cloud.operator.refused("resize", "fixed", "--disk=8Mi")
    cloud.delete(fixed)


def by_hand(folder, repository, keys):
    """The manual's commands, as they stand there."""
    (script,) = re.findall(r"```sh\n(restic snapshots.*?)```", MANUAL.read_text(), re.DOTALL)
    secrets = {name: text.decode() for name, text in {"RESTIC_PASSWORD": PASSWORD, **keys}.items()}
    environment = os.environ | secrets | {"RESTIC_REPOSITORY": repository, "HOME": str(folder)}
    sh("sh", "-ec", script.replace("root", "one"), cwd=folder, env=environment)
    return (folder / "web.raw").read_bytes().replace(b"\0", b"").decode()


@pytest.mark.slow
def test_a_machine_comes_back_from_s3_in_an_empty_cluster(cloud, ceph, folder, virt):
    api, (site,) = cloud.api, cloud.sites
    api.secret("boot", {"ignition.yaml": b"#cloud-config\n"})
    in_ceph = {"name": "two", "ephemeral": {"volumeTemplate": {"spec": volume_spec()}}}
    web = Keeper.make(cloud, "web", site, in_ceph, ignitionRef={"name": "boot"})
    identity = "cat /sys/class/net/eth0/address; ip -4 -o addr show eth0 | cut -d' ' -f7"
    before = web.id, web.guest.run(identity)

    with contextlib.ExitStack() as stack:
        url, keys = stack.enter_context(ceph.serving_s3())
        repository = f"s3:{url}/backups"
        backup_target(api, "s3", repository, keys)
        first = web.take("first", "--to=s3")
        web.assert_writing()
        assert web.instant_of("first") in first
        assert last_record(by_hand(folder, repository, keys)) in first

        cloud.operator("clone", "web", "copy", "--snapshot=first")
        copy = Keeper(cloud, "copy").await_boot()
        assert instant_in(copy.guest) in first
        api.patch(
            "Machine", "web", spec={"volumes": api.get("Machine", "web")["spec"]["volumes"][:2]}
        )
        api.await_devices("web", "root", "one", "eth0")
        assert web.restore("first") in first
        web.snapshot("delete", "first", "--yes")
        second = web.write_on().take("second", "--to=s3")
        assert list(web.snapshots("--from=s3")) == ["first", "second"]
        assert web.restore("second", "--from=s3") in second
        cloud.operator("resize", "web", "--disk=two=8Mi")
        tail = f"{web.guest.disk('odc')} bs=1M"
        eventually(
            lambda: (
                "No space"
                not in web.guest.run(
                    f"echo later | dd of={tail} seek=6 conv=fsync || echo No space"
                )
            )
        )
        assert web.restore("first", "--from=s3") in first
        assert (
            web.guest.run(
                f"dd if={web.guest.disk('odc')} bs=1M skip=6 2>/dev/null | tr -d '\\0' | wc -c"
            )
            == "0"
        )
        cloud.delete(web)
        copy.write_on().assert_writing()
        cloud.delete(copy)
        site.kill()

        flags = {"standalone_metrics_address": "127.0.0.2:9090", "metrics_secure": "false"}
        alone = stack.enter_context(
            Standalone(folder, virt, network_interface_plugin_name="bridge", **flags).started()
        )
        never = {"selector": {}, "cron": "61 * * * *", "keep": 1}
        alone.api.put("SnapshotSchedule", "never", spec=never)
        backup_target(alone.api, "s3", repository, keys)
        alone.operator("snapshot", "restore", "web", "--from=s3")
        guest = alone.guest("web").await_boot()
        assert instant_in(guest) in second
        eventually(lambda: (guest.id, guest.run(identity)) == before)
        alone.operator("snapshot", "delete", "web", "first", "--from=s3", "--yes")
        assert "first" not in alone.operator("snapshot", "list", "--from=s3")
        assert metric("127.0.0.2", "poollet_schedule_behind") == 1
    assert not any(
        text.decode() in site.log + alone.log for text in (PASSWORD, keys["AWS_SECRET_ACCESS_KEY"])
    )
