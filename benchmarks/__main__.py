"""Prints a table of medians, each with its worst sample in brackets."""

import sys

from benchmarks import daemon, images, machines, takeover
from benchmarks.bench import Bench
from tests.conftest import cluster_with_classes
from tests.lab.base import scratch_folder
from tests.lab.images import Registry, download_then_leave_the_network
from tests.lab.virt import Virt

ALL = {
    each.__name__: each
    for each in (
        machines.create,
        machines.hot_plug,
        machines.console,
        images.large_image,
        daemon.start_and_stop,
        daemon.at_rest,
        daemon.demo,
        takeover.takeover,
    )
}

if unknown := set(sys.argv[1:]) - ALL.keys():
    sys.exit(f"there is no benchmark {min(unknown)}, only {', '.join(ALL)}")
download_then_leave_the_network()
with (
    scratch_folder() as folder,
    cluster_with_classes(folder / "cluster") as cluster,
    Virt(folder / "virt").started() as virt,
    Registry(folder / "registry").started() as registry,
):
    registry.guest = registry.push_guest("guest")
    print("| work | unit | poollet | libvirt alone |\n|---|---|---|---|")
    for name in sys.argv[1:] or ALL:
        for row in ALL[name](Bench(folder, cluster, virt, registry)):
            print(row, flush=True)
