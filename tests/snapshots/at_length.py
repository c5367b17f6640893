"""`./dev snapshot-test`: each part dies at each step, and a target fails.

FIRST_STEP in the environment skips the steps before that one.
"""

import contextlib
import itertools
import os
import signal
import sys

import libvirt
import psutil
import pytest

from tests.lab import tripwire
from tests.lab.base import eventually, unique
from tests.lab.cloud import frozen
from tests.lab.images import COMMAND_LINE, agents_guest_files
from tests.lab.keepers import Keeper, backup_target, instant_in
from tests.lab.virt import name_of

SITES = 1
pytestmark = pytest.mark.timeout(3600)


class Frail(Keeper):
    """It also has an agent, and a file system that a forgotten freeze would block."""

    REST = 0.5  # so that its disks last for the longest test

    def write_on(self):
        guest = self.guest
        root = guest.disk("oda")
        guest.run(f"mke2fs {root}; mount -t ext4 {root} /mnt; qemu-ga -d -p /dev/vport?p1")
        eventually(lambda: guest.xml.find("devices/channel/target[@state='connected']") is not None)
        self.boots = guest.serial_log.count("Hello from")
        return super().write_on()

    def recover(self, least):
        """It runs again, with at least so many records."""
        self.await_boot(self.boots + 1)
        assert instant_in(self.guest) >= least
        self.site.restart()  # or the rest before each next start would double
        # A snapshot would wait for the dead QEMU, until Ceph gives it up.
        ceph = self.cloud.ceph
        eventually(lambda: ceph.run("rbd", "status", ceph.last_image).count("watcher=") == 1)
        self.write_on()

    def assert_thawed_and_writing(self):
        eventually(lambda: self.state_on(self.site) == libvirt.VIR_DOMAIN_RUNNING)
        assert self.guest.run("touch /mnt/file; echo thawed") == "thawed"
        self.assert_writing()


@pytest.fixture(scope="module")
def site(cloud):
    (site,) = cloud.sites
    site.environment["TRIPWIRE"] = str(cloud.folder / "wire")
    site.command = [*site.there, sys.executable, "-P", tripwire.__file__, "run"]
    site.restart()
    files = {part: agents_guest_files() / part for part in ("kernel", "initramfs")}
    site.import_image("agent", files, COMMAND_LINE)
    cloud.api.put("MachineProfile", "agent", spec={"guestAgent": True})
    (cloud.folder / "shelf").mkdir()
    return site


@pytest.fixture
def web(cloud, site):
    backup_target(cloud.api, "shelf", cloud.folder / "shelf")
    profile = {"annotations": {"poollet.dev/profile": "agent"}}
    in_ceph = cloud.ceph.volume(cloud.api, "two", 4)
    web = Frail.make(cloud, "web", site, in_ceph, image="agent", metadata=profile)
    yield web
    print((site.virt.folder / "libvirtd.log").read_text()[-6000:])
    cloud.delete(web)
    cloud.api.delete("Volume", "two")
    cloud.api.await_gone("Volume", "two")
    eventually(lambda: not cloud.api.list("MachineSnapshot"))


def kill(cloud, web, part):
    """While the agent stands still."""
    (site,) = cloud.sites
    agent = psutil.Process(site.process.pid)
    eventually(lambda: agent.status() == psutil.STATUS_STOPPED)
    if part == "agent":
        site.restart()
        return
    victims = {
        "libvirtd": lambda: [site.virt.libvirtd()],
        "QEMU": lambda: [web.guest.qemu],
        "restic": lambda: [e for e in agent.children() if name_of(e) in ("setpriv", "restic")],
    }[part]()
    for victim in filter(None, victims):
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()
    agent.send_signal(signal.SIGCONT)


def at_each_step(cloud, web, part, prepare, act, is_over):
    """Yields after each fault, and ends once the work has had fewer steps than were let through."""
    wire = cloud.folder / "wire"
    for step in itertools.count(int(os.environ.get("FIRST_STEP", 0))):
        prepare()
        wire.write_text(str(step))
        act()
        eventually(lambda: not wire.exists() or is_over(), every=0.1)
        try:
            wire.unlink()
        except FileNotFoundError:
            print(f"{part} dies before step {step}")
            kill(cloud, web, part)
            eventually(is_over, 180, every=0.1)
            yield True
        else:
            assert step > 2
            yield False
            return


def state_of(cloud, name):
    return (cloud.api.get("MachineSnapshot", name) or {}).get("status", {}).get("state")


def remove(cloud, web, name):
    cloud.api.delete("MachineSnapshot", name)
    cloud.api.await_gone("MachineSnapshot", name)
    eventually(lambda: web.most_layers() == 1)


def go_on(web, was_killed, written):
    if was_killed:
        web.recover(least=written)
    web.assert_thawed_and_writing()


@pytest.mark.parametrize("part", ["agent", "libvirtd", "QEMU"])
def test_a_snapshot_is_whole_or_is_not_offered(cloud, web, part):
    written = []

    def take():
        cloud.api.put("MachineSnapshot", "new", spec={"machineRef": {"name": "web"}})

    def is_over():
        return state_of(cloud, "new") in ("Ready", "Failed")

    for has_died in at_each_step(
        cloud, web, part, lambda: written.append(web.rounds()), take, is_over
    ):
        go_on(web, has_died and part == "QEMU", written[-1])
        if state_of(cloud, "new") == "Ready":
            assert web.instant_of("new") >= written[-1]
        else:
            assert "is not Ready" in cloud.operator.refused("snapshot", "restore", "web", "new")
        remove(cloud, web, "new")
    assert cloud.ceph.run("rbd", "snap", "list", cloud.ceph.last_image) == ""


@pytest.mark.parametrize("part", ["agent", "libvirtd", "QEMU"])
def test_a_deletion_gives_its_space_back_and_loses_nothing(cloud, web, part):
    written = []

    def prepare():
        web.take("old")
        written.append(web.rounds())

    def is_over():
        return not state_of(cloud, "old") and web.most_layers() == 1

    def delete():
        cloud.api.delete("MachineSnapshot", "old")

    for has_died in at_each_step(cloud, web, part, prepare, delete, is_over):
        go_on(web, has_died and part == "QEMU", written[-1])


@pytest.mark.parametrize("part", ["agent", "libvirtd"])
def test_a_restore_is_finished_and_keeps_the_newer_snapshots(cloud, web, part):
    old, new = web.take("old"), web.take("new")

    def restore():
        web.snapshot("restore", "old", "--yes", "--no-wait")

    def is_over():
        return {each["status"]["phase"] for each in cloud.api.list("MachineRestore")} == {
            "Succeeded"
        }

    for _ in at_each_step(cloud, web, part, lambda: None, restore, is_over):
        assert instant_in(web.await_boot(web.boots + 1).guest) in old
        web.write_on()
    assert web.instant_of("new") in new
    web.delete_undo_snapshots()
    cloud.api.delete("MachineSnapshot", "new")
    remove(cloud, web, "old")


@pytest.mark.parametrize("part", ["agent", "restic"])
def test_a_backup_is_finished_and_is_listed_only_then(cloud, web, part):
    names = []

    def prepare():
        """The host can't use the target yet, so the snapshot's own steps are over first."""
        names.append(unique("backup"))
        backup_target(cloud.api, "shelf", cloud.folder / "shelf", namespaces=[])
        cloud.operator.refused("snapshot", "create", "web", names[-1], "--to=shelf")

    def open_the_target():
        backup_target(cloud.api, "shelf", cloud.folder / "shelf")

    def is_over():
        said = cloud.api.get("MachineSnapshot", names[-1])["status"]["conditions"]
        return all(each["status"] == "True" for each in said)

    for _ in at_each_step(cloud, web, part, prepare, open_the_target, is_over):
        assert names[-1] in web.snapshots("--from=shelf")
        held = web.instant_of(names[-1])
        remove(cloud, web, names[-1])
        web.assert_thawed_and_writing()
    assert web.restore(names[-1], "--from=shelf") == held
    web.delete_undo_snapshots()
    web.write_on()


def test_a_target_that_is_cut_is_told_of_and_the_backup_goes_on(cloud, web):
    with cloud.ceph.serving_s3() as (url, keys):
        backup_target(cloud.api, "s3", f"s3:{url}/backups", keys)
        web.take("first", "--to=s3")
        with frozen(cloud.ceph.gateway):
            said = cloud.operator.refused("snapshot", "create", "web", "second", "--to=s3")
            assert "is taken, but not backed up: the target does not answer" in said
            web.assert_thawed_and_writing()
        eventually(lambda: list(web.snapshots("--from=s3")) == ["first", "second"], 300, every=2)
    for name in ("first", "second"):
        cloud.api.delete("MachineSnapshot", name)
    eventually(lambda: web.most_layers() == 1)


def test_a_damaged_backup_is_refused_and_changes_nothing(cloud, web, folder):
    backup_target(cloud.api, "damp", folder)
    web.take("rotten", "--to=damp")
    largest = max(folder.glob("data/*/*"), key=lambda pack: pack.stat().st_size)
    largest.chmod(0o600)
    with largest.open("r+b") as pack:
        pack.seek(100)
        pack.write(b"bit rot")
    said = cloud.operator.refused("snapshot", "restore", "web", "--from=damp", "--yes")
    assert "web is not restored" in said
    assert "verification failed" in said
    assert "verification failed" in cloud.operator.refused("clone", "web", "copy", "--from=damp")
    assert not cloud.api.get("Machine", "copy")
    web.assert_thawed_and_writing()
    remove(cloud, web, "rotten")


def test_a_backup_that_is_cut_short_leaves_nothing_in_its_target(cloud, web, folder):
    def parts():
        return list(folder.glob("snapshots/*"))

    backup_target(cloud.api, "short", folder, namespaces=[])
    cloud.operator.refused("snapshot", "create", "web", "short", "--to=short")
    with frozen(cloud.ceph.mon):  # so that only its files get there
        backup_target(cloud.api, "short", folder)
        eventually(parts)
        assert web.snapshots("--from=short") == {}
        cloud.api.delete("MachineSnapshot", "short")
        eventually(lambda: not parts())
    remove(cloud, web, "short")
