"""`poollet controller`."""

import re
import time
from pathlib import Path

from benchmarks.lab import ROUNDS, in_state, side_by_side, watched
from benchmarks.results import Row
from tests.lab.controller import Controller, ephemeral_nic, paper_pool

POOLS, MACHINES = 500, 5000


def unbound(lab):
    bound = Row("create to Running: bound, with a NIC that exists")
    free = Row("unbound, with an ephemeral NIC and address")
    lab.enter(Controller(lab.cluster).started())
    host = lab.host().start()
    api, root = host.api, [{"name": "root", "localDisk": {"image": lab.registry.guest}}]
    api.put("Prefix", "net", spec={"prefix": "10.0.0.0/24"})
    for number in range(ROUNDS + 1):
        named = {"machinePoolRef": {"name": host.pool}}
        for row, name, nic, spec in (
            (bound, f"bound-{number}", api.nic(f"nic-{number}", "10.0.1.5"), named),
            (free, f"free-{number}", ephemeral_nic("eth0", "net"), {}),
        ):
            spec |= {
                "machineClassRef": {"name": "tiny"},
                "volumes": root,
                "networkInterfaces": [nic],
            }
            time.sleep(0.5)
            with watched(api) as until, (row if number else Row("warm-up")).timing():
                api.put("Machine", name, spec=spec)
                until(in_state("Running"))
            host.guest(name).domain.suspend()
    return bound, free


def scheduler(lab):
    """The pools have no hosts behind them."""
    api, spec = lab.cluster.api, {"machineClassRef": {"name": "tiny"}}
    room = {"tiny": MACHINES // POOLS}
    side_by_side(lambda n: paper_pool(api, f"pool-{n}", room), range(POOLS))
    lease = {"holderIdentity": "nobody", "leaseDurationSeconds": 3600}
    leases = api.inside("ironcore-machinepool-lease")
    side_by_side(lambda n: leases.put("Lease", f"pool-{n}", spec=lease), range(POOLS))
    side_by_side(lambda n: api.put("Machine", f"web-{n}", spec=spec), range(MACHINES))

    def rate(work, count):
        started = time.monotonic()
        work()
        return count / (time.monotonic() - started)

    def patch(number):
        api.patch("Machine", f"web-{number}", spec={"power": "Off"})

    plain = rate(lambda: side_by_side(patch, range(1000), 16), 1000)
    with watched(api, patience=900) as until, Controller(lab.cluster).started() as controller:
        placed = rate(lambda: until(lambda m: "machinePoolRef" in m["spec"], MACHINES), MACHINES)
        status = Path(f"/proc/{controller.process.pid}/status").read_text()
    pools = [each["spec"]["machinePoolRef"]["name"] for each in api.list("Machine")]
    assert all(pools.count(pool) == room["tiny"] for pool in set(pools))
    return (
        Row(f"placing {MACHINES:,} Machines on {POOLS} pools", "a second").add(placed),
        Row("patches that the API takes from a plain client", "a second").add(plain),
        Row("the controller's peak memory (RSS)", "MiB").add(
            int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024
        ),
    )
