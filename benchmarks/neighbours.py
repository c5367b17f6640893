"""What the worst tenants cost an ordinary one."""

import time

from benchmarks.lab import ROUNDS, cpu_percent, in_state, mebibytes, watched
from benchmarks.results import Row
from tests.lab.base import eventually, side_by_side
from tests.lab.controller import Controller, fleet
from tests.lab.drip import dripping_registry

WAITING, MISSING, PULLS, REPLICAS = 500, 28, 10, 1000
LARGEST_DOCUMENT = 256 << 10


def bad_neighbours(lab):
    drip = lab.enter(dripping_registry())
    controller = lab.enter(Controller(lab.cluster).started())
    host = lab.host(gc_vm_graceful_shutdown_timeout=0)
    host.command += [f"--insecure-registry={drip.address}"]
    host.start()
    ordinary, pid = host.api, host.process.pid

    def create_to_running(row):
        host.api = ordinary
        for number in range(ROUNDS + 1):
            with watched(ordinary) as until, (row if number else Row("warm-up")).timing():
                host.machine("web")
                until(in_state("Running"))
            ordinary.delete("Machine", "web")
            ordinary.await_gone("Machine", "web")
            time.sleep(0.5)
        return row

    quiet = create_to_running(Row("create to Running, on a quiet host"))
    before = mebibytes(pid, measure="rss")

    greedy = ordinary.in_new_namespace()
    host.api = greedy
    side_by_side(lambda n: host.machine(f"w{n}", nics=_missing_nics(f"w{n}")), range(WAITING))
    for number in range(PULLS):
        host.machine(f"drip-{number}", image=f"{drip.address}/image-{number}:v1")
    arriving = create_to_running(Row(f"while {WAITING} waiting Machines are first looked at"))
    eventually(lambda: len(drip.connections) == PULLS, 600)
    eventually(lambda: cpu_percent(pid, seconds=1) < 10, 600)

    # Its Machines fit no pool, or emulating their guests would take both cores.
    nowhere = {"machinePoolSelector": {"fits": "no-pool"}}
    spec = fleet(REPLICAS, "1", nowhere, bootstrap={"document": _largest_document()})
    greedy.put("MachineSet", "large", spec=spec)
    growing = create_to_running(Row(f"while a fleet of {REPLICAS:,} is made beside them"))
    eventually(lambda: cpu_percent(controller.process.pid, seconds=2) < 5, 600)
    crowded = create_to_running(Row("beside all of them, once they exist"))
    eventually(lambda: len(drip.connections) == PULLS)  # a slow pull starts again each minute
    grown = Row("what they add to the agent (RSS)", "MiB").add(
        mebibytes(pid, measure="rss") - before
    )
    return quiet, crowded, arriving, growing, grown


def _missing_nics(name):
    names = (f"{name}-{number}" for number in range(MISSING))
    return [{"name": each, "networkInterfaceRef": {"name": each}} for each in names]


def _largest_document():
    head, line = "#cloud-config\nruncmd:\n", "- echo one of very many lines\n"
    return head + line * ((LARGEST_DOCUMENT - len(head)) // len(line))
