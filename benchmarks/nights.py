"""Fourteen nights of backups with retention, of a disk of which 1% changes each night."""

import contextlib
import os
import random

import psutil

from benchmarks.results import Row
from tests.lab.base import eventually, sh
from tests.lab.cloud import Cloud
from tests.lab.host import empty_disk
from tests.lab.keepers import Keeper, backup_target

NIGHTS, KEEP, KEEP_BACKUPS = 14, 3, 7
# The lab's Ceph is in memory.
LOCAL_MIB, CEPH_MIB = int(os.environ.get("DISK_GIB", 20)) << 10, 1 << 10


def nights(lab):
    cloud = Cloud(lab.folder, lab.cluster, lab.enter(contextlib.ExitStack()), 2)
    (share := lab.folder / "share").mkdir()
    backup_target(cloud.api, "shelf", share)
    in_ceph = cloud.ceph.volume(cloud.api, "data", CEPH_MIB)
    image = f"rbd:{cloud.ceph.last_image}:conf={cloud.ceph.config}"
    return (
        *_nights(cloud, "local", empty_disk("data", f"{LOCAL_MIB}Mi"), LOCAL_MIB),
        *_nights(cloud, "ceph", in_ceph, CEPH_MIB, image),
    )


def _nights(cloud, name, volume, mebibytes, image=""):
    """Reads are those of the agent and its programs, from the snapshot until the backup is done."""
    rows = read, took = (
        Row(f"read in a night, by what has changed: {name}, {mebibytes >> 10} GiB", "times"),
        Row("that night's snapshot and backup"),
    )
    cloud.machine(name, cloud.sites[0], [volume], image=None, power="Off", networkInterfaces=[])
    cloud.api.await_state(name, "Shutdown")
    keeper, chance = Keeper(cloud, name), random.Random(0)

    def write(places):
        """A MiB at each. All differ, and none can be compressed."""
        disk = image or keeper.guest.xml.find("devices/disk/source").get("file")
        kind = "qcow2" if disk.endswith("qcow2") else "raw"
        for start in range(0, len(places), 256):
            commands = []
            for number, place in enumerate(places[start : start + 256]):
                (file := cloud.folder / f"block-{number}").write_bytes(chance.randbytes(1 << 20))
                commands += ["-c", f"write -q -s {file} {place}M 1M"]
            sh("qemu-io", "-f", kind, *commands, disk)

    def bytes_read():
        agents = (psutil.Process(each.process.pid) for each in cloud.sites)
        return sum(each.io_counters().read_chars for each in agents)

    def is_at_rest():
        return not any(psutil.Process(each.process.pid).children() for each in cloud.sites)

    write(range(mebibytes))
    for night in range(NIGHTS + 1):
        if night == NIGHTS // 2:
            cloud.operator("migrate", name)
        if night:
            write(chance.sample(range(mebibytes), mebibytes // 100))
        before = bytes_read()
        backup = {"targetRef": {"name": "shelf"}, "series": "nightly", "keep": KEEP_BACKUPS}
        spec = {"machineRef": {"name": name}, "backup": backup}
        with took.timing() if night else contextlib.nullcontext():
            cloud.api.put("MachineSnapshot", own := f"{name}-{night}", spec=spec)
            eventually(
                lambda own=own: "Uploaded" in str(cloud.api.get("MachineSnapshot", own)), 3600, 0.1
            )
        if night:
            read.add((bytes_read() - before) / (mebibytes // 100 << 20))
        if night >= KEEP:
            keeper.snapshot("delete", f"{name}-{night - KEEP}", "--yes")
        eventually(is_at_rest, 600, every=0.5)
    cloud.delete(keeper)
    return rows
