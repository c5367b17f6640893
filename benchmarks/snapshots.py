"""Snapshots beside libvirt's own, and backups beside restic alone."""

import contextlib
import itertools
import os
import threading
import time

import libvirt

from benchmarks.lab import ROUNDS, mebibytes, watched
from benchmarks.results import FLOOR, OURS, Row
from tests.lab.base import sh, unique
from tests.lab.cloud import Cloud
from tests.lab.host import empty_disk
from tests.lab.keepers import PASSWORD, Keeper, backup_target

DATA_MIB, CHANGED_MIB = 1024, 50
_OFF = {"image": None, "power": "Off", "networkInterfaces": []}
_EXTERNAL = (
    libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_DISK_ONLY
    | libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_ATOMIC
    | libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_NO_METADATA
)


def snapshots(lab):
    cloud = Cloud(lab.folder, lab.cluster, lab.enter(contextlib.ExitStack()), 1)
    return _stalls(cloud), *_by_size(cloud)


def backups(lab):
    """The floor here is restic alone, on the disk's file."""
    first = Row(f"a first backup of {DATA_MIB} MiB")
    second = Row(f"the next, with {CHANGED_MIB} MiB changed")
    sent = Row("what that adds to the repository", "MiB")
    growth = Row("the agent's growth in the first backup (PSS)", "MiB")
    restored = Row("its restore, as a new Machine")
    cloud = Cloud(lab.folder, lab.cluster, lab.enter(contextlib.ExitStack()), 1)
    agent = cloud.sites[0].process.pid
    for _ in range(3):
        keeper = _stopped(cloud, f"{DATA_MIB}Mi")
        disk = _top_of(keeper)
        sh("dd", "if=/dev/urandom", f"of={disk}", "bs=1M", f"count={DATA_MIB}", "conv=fsync")
        ours, theirs = (lab.folder / unique("repository") for _ in range(2))
        restic = {"RESTIC_PASSWORD": PASSWORD.decode(), "XDG_CACHE_HOME": str(lab.folder)}
        for repository in (ours, theirs):
            sh("restic", "init", "-r", repository, env=os.environ | restic)
        backup_target(cloud.api, "shelf", ours)

        with first.timing(FLOOR):
            sh("restic", "backup", "-r", theirs, disk, env=os.environ | restic)
        before = mebibytes(agent)
        with _sampling(lambda: mebibytes(agent), every=0.2) as sizes:
            _time_backup(cloud, keeper, first)
        growth.add(max(size for _, size in sizes) - before)

        with restored.timing(FLOOR):
            place = f"--target={theirs}/restored"
            sh("restic", "restore", "-r", theirs, "latest", place, env=os.environ | restic)
            sh("sync", "--file-system", theirs)
        with restored.timing():
            cloud.operator("clone", keeper.name, "copy", "--from=shelf", "--no-start")
        cloud.delete(Keeper(cloud, "copy"))

        (lab.folder / "change").write_bytes(os.urandom(CHANGED_MIB << 20))
        change = f"write -s {lab.folder}/change 100M {CHANGED_MIB}M"
        sh("qemu-io", "-c", change, _top_of(keeper))
        before = _mebibytes_in(ours)
        _time_backup(cloud, keeper, second)
        sent.add(_mebibytes_in(ours) - before)
        cloud.delete(keeper)

        sh("rm", "-r", ours, theirs)
    return first, restored, second, sent, growth


def _stalls(cloud):
    """The guest writes one block after the other, and QEMU's count of written bytes is watched."""
    row = Row("the longest gap in a guest's writes, in a snapshot")
    names = {who: unique("busy") for who in (OURS, FLOOR)}
    disks = [empty_disk("data", "64Mi")]
    keepers = {who: cloud.machine(name, cloud.sites[0], disks) for who, name in names.items()}
    for keeper in keepers.values():
        guest = keeper.await_boot().guest
        write = f"dd if=/dev/zero of={guest.disk('odb')} bs=4k oflag=direct 2>/dev/null"
        guest.run(f"(while :; do {write}; done) & sleep .5; killall -STOP dd")
    for _ in range(ROUNDS):
        for who, keeper in keepers.items():
            guest = keeper.guest
            qemu = guest.qemu
            guest.run("killall -CONT dd; sleep .3")
            with (
                watched(cloud.api, "MachineSnapshot") as until,
                _sampling(lambda qemu=qemu: qemu.io_counters().write_chars >> 12, 0.001) as counts,
            ):
                time.sleep(0.1)
                if who == OURS:
                    _order(cloud, keeper)
                    until(lambda each: each.get("status", {}).get("state") == "Ready")
                else:
                    guest.domain.snapshotCreateXML("<domainsnapshot/>", _EXTERNAL)
                time.sleep(0.1)
            guest.run("killall -STOP dd")
            moments = [next(same)[0] for _, same in itertools.groupby(counts, lambda each: each[1])]
            row.add(max(b - a for a, b in itertools.pairwise(moments)) * 1000, who)
    cloud.delete(*keepers.values())
    return row


def _by_size(cloud):
    for gibibytes in (1, 20):
        taken = Row(f"`snapshot create`, a disk of {gibibytes} GiB")
        cloned = Row(f"`clone` until it runs, {gibibytes} GiB")
        keeper = _stopped(cloud, f"{gibibytes}Gi")
        sh("fallocate", "-l", f"{gibibytes}G", _top_of(keeper))
        for _ in range(3):
            with taken.timing():
                keeper.snapshot("create", name := unique("s"))
            with cloned.timing():
                cloud.operator("clone", keeper.name, copy := unique("copy"), "--snapshot", name)
            Keeper(cloud, copy).guest.domain.suspend()
        cloud.sites[0].restart(gc_vm_graceful_shutdown_timeout=0)
        cloud.delete(
            *(Keeper(cloud, each["metadata"]["name"]) for each in cloud.api.list("Machine"))
        )
        yield from (taken, cloned)


def _stopped(cloud, size):
    name = unique("keeper")
    cloud.machine(name, cloud.sites[0], [empty_disk("data", size)], **_OFF)
    cloud.api.await_state(name, "Shutdown")
    return Keeper(cloud, name)


def _top_of(keeper):
    return keeper.guest.xml.find("devices/disk/source").get("file")


def _order(cloud, keeper, **spec):
    cloud.api.put(
        "MachineSnapshot", unique("s"), spec={"machineRef": {"name": keeper.name}, **spec}
    )


def _time_backup(cloud, keeper, row):
    with watched(cloud.api, "MachineSnapshot") as until, row.timing():
        _order(cloud, keeper, backup={"targetRef": {"name": "shelf"}})
        until(lambda each: "Uploaded" in str(each.get("status")))


def _mebibytes_in(folder):
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file()) / 2**20


@contextlib.contextmanager
def _sampling(measure, every):
    """Gives a list, which gets each time with its figure."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(every):
            samples.append((time.perf_counter(), measure()))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()
