"""A BackupTarget is one repository, however many hosts come to it."""

import json
import os

from tests.lab.base import eventually, sh, side_by_side
from tests.lab.controller import await_reason
from tests.lab.host import empty_disk
from tests.lab.keepers import PASSWORD, Keeper, backup_target

SITES = 2


def stopped_machine(cloud, name, site):
    plain = {"image": None, "power": "Off", "networkInterfaces": []}
    cloud.machine(name, site, [empty_disk("data", "1Mi")], **plain)
    cloud.api.await_state(name, "Shutdown")
    return Keeper(cloud, name)


def test_two_first_backups_make_one_repository_and_an_empty_share_is_refused(cloud, folder):
    share = folder / "share"
    share.mkdir()
    backup_target(cloud.api, "share", share)
    machines = [stopped_machine(cloud, f"on-{site.pool}", site) for site in cloud.sites]
    side_by_side(lambda each: each.snapshot("create", "first", "--to=share"), machines)
    assert len(list(share.glob("keys/*"))) == 1
    environment = os.environ | {"RESTIC_PASSWORD": PASSWORD.decode()}
    config = json.loads(sh("restic", "-r", share, "--no-cache", "cat", "config", env=environment))
    assert cloud.api.get("BackupTarget", "share")["status"]["repositoryID"] == config["id"]

    share.rename(folder / "unmounted")
    share.mkdir()
    said = cloud.operator.refused("snapshot", "create", machines[0].name, "second", "--to=share")
    assert "not the recorded" in said
    assert "not the recorded" in cloud.operator.refused("snapshot", "list", "--from=share")
    assert list(share.iterdir()) == []
    (folder / "unmounted").rename(share)
    eventually(lambda: list(machines[0].snapshots("--from=share")) == ["first", "second"], every=1)


def test_a_namesake_is_neither_restored_over_nor_purged_by_mistake(cloud, folder):
    backup_target(cloud.api, "shelf", folder)
    stopped_machine(cloud, "twice", cloud.sites[0]).snapshot("create", "--to=shelf")
    cloud.operator("delete", "twice", "--yes")
    stopped_machine(cloud, "twice", cloud.sites[1])
    restore = "snapshot", "restore", "twice", "--from=shelf", "--yes"
    assert "is of another VM" in cloud.operator.refused(*restore)
    assert "by its ID" in cloud.operator.refused("delete", "twice", "--purge", "--yes")
    assert cloud.api.get("Machine", "twice")


def test_a_schedule_tells_at_once_that_its_target_is_missing(cloud):
    spec = {"selector": {}, "cron": "0 0 29 2 *", "keep": 1, "targetRef": {"name": "typo"}}
    cloud.api.put("SnapshotSchedule", "rare", spec=spec | {"keepBackups": 1})
    assert "no BackupTarget typo" in await_reason(cloud.api, "SnapshotSchedule", "rare", "NoTarget")


def test_snapshots_whose_objects_are_lost_are_listed_again_and_can_be_deleted(cloud):
    small = stopped_machine(cloud, "small", cloud.sites[0])
    before = cloud.cluster.snapshot()
    small.snapshot("create", "lost")
    cloud.cluster.restore(before)
    eventually(lambda: small.snapshots()["lost"]["state"] == "Ready", every=1)
    small.snapshot("delete", "lost", "--yes")
    eventually(lambda: small.most_layers() == 1)
