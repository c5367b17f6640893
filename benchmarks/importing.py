"""`poollet import` of a VM with two large disks, against `qemu-img convert` of the same."""

import os
import subprocess

from benchmarks.results import OURS, Row
from tests.lab.base import sh
from tests.lab.host import POOLLET
from tests.lab.standalone import Standalone
from tests.lab.virt import Virt

GIBIBYTES = 4  # of data, in each disk of twice that size
_CONFIG = "memory: 128\nvirtio0: a:one.qcow2\nvirtio1: a:two.qcow2\n"


def importing(lab):
    folder, disks = lab.folder, [lab.folder / f"{name}.qcow2" for name in ("one", "two")]
    with (folder / "raw").open("wb") as raw:
        raw.writelines([os.urandom(1 << 20)] * (GIBIBYTES << 10))
        raw.truncate(2 * GIBIBYTES << 30)
    for disk in disks:
        sh("qemu-img", "convert", "-Oqcow2", folder / "raw", disk)
    (folder / "raw").unlink()
    (folder / "vm.conf").write_text(_CONFIG)
    plain, synced = Row("`qemu-img convert`"), Row("the same, until it is on the disk")
    ours, memory = Row("`poollet import`"), Row("its peak memory, or qemu-img's", "MiB")
    with Virt(folder / "virt").started() as virt, Standalone(folder, virt).started() as site:
        for _ in range(5):
            os.sync()
            with synced.timing(OURS):
                with plain.timing(OURS):
                    for disk in disks:
                        sh("qemu-img", "convert", "-Oraw", disk, disk.with_suffix(".raw"))
                os.sync()
            sh("rm", *folder.glob("*.raw"))
            os.sync()
            command = POOLLET, "import", folder / "vm.conf", f"--state-dir={site.state_dir}"
            with ours.timing(OURS), subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
                _, status, usage = os.wait4(child.pid, 0)
                assert status == 0
            memory.add(usage.ru_maxrss >> 10)
            site.operator("delete", "vm", "--purge", "--yes")
    return plain, synced, ours, memory
