"""A backup reads what has changed, is whole by itself, and proves that it boots."""

import json
import os

import psutil
import pytest

from tests.lab.base import eventually, sh
from tests.lab.controller import await_reason
from tests.lab.host import empty_disk
from tests.lab.keepers import PASSWORD, Keeper, backup_target

SITES = 2
DISKS = "odb", "odc"


def bytes_read(site):
    """By its agent, and by each program of that one which has ended."""
    return psutil.Process(site.process.pid).io_counters().read_chars


def test_each_backup_reads_the_changes_and_is_whole(cloud, folder):
    api, operator = cloud.api, cloud.operator
    volumes = [empty_disk("one", "64Mi"), cloud.ceph.volume(api, "two", 64)]
    cloud.machine("web", cloud.sites[0], volumes)
    web = Keeper(cloud, "web").await_boot()
    (share := folder / "share").mkdir()
    backup_target(api, "shelf", share)
    keys = os.environ | {"RESTIC_REPOSITORY": str(share), "RESTIC_PASSWORD": PASSWORD.decode()}
    keys["XDG_CACHE_HOME"] = str(folder)
    disks = " ".join(map(web.guest.disk, DISKS))

    def night(number):
        """Gives the MiB that its backup has read. Only its own snapshot stays."""
        write = f"dd if=/dev/urandom of=$d bs=4k seek={number * 999} count=20 conv=fsync,notrunc"
        web.guest.run(f"for d in {disks}; do {write} 2>/dev/null; done")
        before = bytes_read(web.site)
        web.snapshot("create", f"night-{number}", "--to=shelf")
        read = bytes_read(web.site) - before
        if number:
            web.snapshot("delete", f"night-{number - 1}", "--yes")
        return read >> 20

    def digests():
        return web.guest.run(f"md5sum {disks} | cut -c-32").split()

    def by_hand(part, path):
        target = folder / f"{part}-{len(list(folder.iterdir()))}"
        which = "latest", f"--tag=part={part}", "--no-lock"
        sh("restic", "restore", *which, f"--target={target}", env=keys)
        sh("qemu-img", "convert", "-Oraw", next(target.glob(f"{path}top.*")), target / "disk")
        return sh("md5sum", target / "disk")[:32]

    assert night(0) > 128
    assert night(1) < 32
    operator("migrate", "web")
    assert night(2) < 32
    wanted = digests()
    for number in (0, 1):
        web.snapshot("delete", f"night-{number}", "--from=shelf", "--yes")
    assert [by_hand("files", "disks/one/"), by_hand("disk", "")] == wanted
    operator("export", "web", folder / "two.raw", "--from=shelf", "--volume=two")
    assert sh("md5sum", folder / "two.raw")[:32] == wanted[1]

    web.guest.run(f"for d in {disks}; do dd if=/dev/zero of=$d bs=1M count=9 conv=fsync; done")
    web.snapshot("restore", "--from=shelf", "--yes")
    web.await_boot(2)
    assert digests() == wanted

    assert "Last backup" in operator("show", "web")
    web.snapshot("delete", "night-2", "--from=shelf", "--yes")
    assert "Last backup" not in operator("show", "web")
    assert web.snapshots()["night-2"]["backup"] == ""
    cloud.delete(web)


@pytest.mark.slow
def test_a_parent_that_lacks_data_is_not_built_on(cloud, folder):
    cloud.machine("db", cloud.sites[0], [empty_disk("data", "8Mi")])
    db = Keeper(cloud, "db").await_boot()
    (share := folder / "share").mkdir()
    backup_target(cloud.api, "rotten", share)
    db.guest.run(f"dd if=/dev/urandom of={db.guest.disk('odb')} bs=1M conv=fsync")
    wanted = db.guest.run(f"md5sum {db.guest.disk('odb')}")[:32]
    db.snapshot("create", "first", "--to=rotten")
    for pack in share.glob("data/*/*"):
        if pack.stat().st_size > 1 << 20:
            pack.unlink()
    keys = {"RESTIC_REPOSITORY": str(share), "RESTIC_PASSWORD": PASSWORD.decode()}
    sh("restic", "rebuild-index", "--no-cache", env=os.environ | keys)

    db.snapshot("create", "second", "--to=rotten")
    cloud.operator("export", "db", folder / "db.raw", "--from=rotten", "--volume=data")
    assert sh("md5sum", folder / "db.raw")[:32] == wanted
    assert "so all is read again" in db.site.log
    cloud.delete(db)


def test_a_schedule_boots_its_backups(cloud, folder):
    api, operator = cloud.api, cloud.operator
    app = cloud.machine("app", cloud.sites[0]).await_boot()
    backup_target(api, "proof", folder)

    def tried():
        rows = json.loads(operator("snapshot", "list", "app", "-ojson"))
        return [each for each in rows if each["bootLog"]]

    def once(name, *how):
        operator("schedule", "create", name, "--to=proof", "--cron=*/2 * * * * *", *how)
        eventually(lambda: api.get("SnapshotSchedule", name)["status"]["lastScheduleTime"])
        api.patch("SnapshotSchedule", name, spec={"cron": "0 0 29 2 *"})

    assert "no BackupTarget prof" in operator.refused("schedule", "create", "typo", "--to=prof")
    assert "typo" not in operator("schedule", "list")

    once("good", "--verify-text=Hello from")
    eventually(lambda: any("-verify-" in e["metadata"]["name"] for e in api.list("Machine")))
    (listed,) = json.loads(operator("schedule", "list", "-ojson"))
    assert listed["verifies"]
    assert not any("-verify-" in name for name in listed["machines"])
    assert "good already" in operator.refused("schedule", "create", "good")
    (row, *_) = eventually(tried, 180, every=1)
    assert row["note"] == "its backup has booted"
    assert "Hello from" in row["bootLog"]
    assert "has address" not in row["bootLog"]
    eventually(lambda: "Backup booted: 20" in operator("show", "app"), every=1)
    assert " ago" in operator("drill", app.site.pool)

    once("bad", "--verify", "--verify-timeout=2s")
    assert "has not shown" in await_reason(api, "SnapshotSchedule", "bad", "Failed")
    assert "did not boot in time" in operator("show", "app")
    assert "ago; the last try failed" in operator("drill", app.site.pool)
    for each in tried():
        if each["note"] == "its backup has booted":
            operator("snapshot", "delete", "app", each["name"], "--from=proof", "--yes")
    assert "Backup booted: never" in operator("show", "app")
    assert "has booted" not in operator("snapshot", "list", "app")
    eventually(lambda: not any("verify" in name for name in operator.rows()), 180, every=1)
    assert "verify" not in operator("list", "--deleted")
    assert "verify" not in operator("snapshot", "list")
