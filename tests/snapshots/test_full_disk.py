"""Snapshots on a host whose state directory fills up."""

import contextlib
import os

import pytest

from tests.lab.base import eventually, sh
from tests.lab.cloud import Cloud
from tests.lab.keepers import Keeper


@pytest.mark.slow
def test_a_full_disk_refuses_a_snapshot_and_harms_none(folder, own_cluster):
    (state := folder / "host-1").mkdir()
    with contextlib.ExitStack() as stack:
        sh("mount", "-t", "tmpfs", "-o", "size=400M,mode=711", "tmpfs", state)
        stack.callback(sh, "umount", "--lazy", state)
        cloud = Cloud(folder, own_cluster, stack, 1)
        web = Keeper.make(cloud, "web", cloud.sites[0])
        first = web.take("first")
        web.take("second")

        with (state / "filler").open("wb", 0) as filler:
            filler.write(bytes(200 << 20))
            assert "less free space" in cloud.operator.refused("snapshot", "create", "web")
            with pytest.raises(OSError, match="No space"):
                filler.writelines(iter(lambda: bytes(4096), None))
            filler.truncate(filler.tell() - (100 << 10))
            refusal = cloud.operator.refused("snapshot", "restore", "web", "first", "--yes")
            assert "is not restored" in refusal
            filler.seek(0, os.SEEK_END)
            with pytest.raises(OSError, match="No space"):
                filler.writelines(iter(lambda: bytes(4096), None))
        cloud.operator.refused("snapshot", "create", "web", "--timeout=3s")
        cloud.api.delete("MachineSnapshot", "second")
        cloud.api.await_condition("web", "a disk can't be written")
        (state / "filler").unlink()

        eventually(lambda: list(web.snapshots()) == ["first"])
        eventually(lambda: web.most_layers() == 2)
        web.assert_writing()
        assert web.instant_of("first") in first

        (state / "filler").write_bytes(bytes(200 << 20))
        web.snapshot("delete", "first", "--yes")
        eventually(lambda: web.most_layers() == 1)

        cloud.operator("delete", "web", "--yes")
        eventually(lambda: cloud.sites[0].traces_of(web.id) == [])
        eventually(lambda: "TrashPurged" in dict(cloud.api.events("host-1")))
        cloud.assert_no_tracebacks()
