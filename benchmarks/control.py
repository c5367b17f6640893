"""`poollet controller`."""

import re
import time
from pathlib import Path

from benchmarks.lab import ROUNDS, in_state, watched
from benchmarks.results import Row
from tests.lab.base import eventually, side_by_side
from tests.lab.controller import Controller, await_status, ephemeral_nic, fleet, paper_pool
from tests.lab.dns import Bind, add_record, add_zone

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

    def patch(number):
        api.patch("Machine", f"web-{number}", spec={"power": "Off"})

    plain = _rate(lambda: side_by_side(patch, range(1000), 16), 1000)
    with watched(api, timeout=900) as until, Controller(lab.cluster).started() as controller:
        placed = _rate(lambda: until(lambda m: "machinePoolRef" in m["spec"], MACHINES), MACHINES)
        status = Path(f"/proc/{controller.process.pid}/status").read_text()
    pools = [each["spec"]["machinePoolRef"]["name"] for each in api.list("Machine")]
    assert all(pools.count(pool) == room["tiny"] for pool in set(pools))
    return (
        Row(f"placing {MACHINES:,} Machines on {POOLS} pools", "a second").add(placed),
        Row("patches by a plain client", "a second").add(plain),
        Row("the controller's peak memory (RSS)", "MiB").add(
            int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024
        ),
    )


def large_set(lab):
    api, count = lab.cluster.api, 1000
    spec = fleet(count, machine={"machinePoolRef": {"name": "nowhere"}})

    def create(number):
        template = spec["template"]["spec"]
        made = {"apiVersion": "compute.ironcore.dev/v1alpha1", "kind": "Machine", "spec": template}
        api.send("POST", api.url("Machine"), made | {"metadata": {"name": f"plain-{number}"}})

    def as_a_set():
        with watched(api) as until:
            api.put("MachineSet", "web", spec=spec)
            until(bool, count)

    plain = _rate(lambda: side_by_side(create, range(count), 16), count)
    controller = lab.enter(Controller(lab.cluster).started())
    made = _rate(as_a_set, count)
    await_status(api, "MachineSet", "web", "replicas", count)

    def all_say_that_their_pool_is_missing():
        return all(each.get("status", {}).get("conditions") for each in api.list("Machine"))

    eventually(all_say_that_their_pool_is_missing, every=2)
    time.sleep(5)  # events follow the status
    before = len(controller.writes())
    time.sleep(10)
    return (
        Row(f"creating a set of {count:,} Machines", "a second").add(made),
        Row("creates by a plain client", "a second").add(plain),
        Row("the controller's writes at rest", "writes").add(len(controller.writes()) - before),
    )


def names(lab):
    api, count, resync = lab.cluster.api, 1000, 5
    bind = lab.enter(Bind(lab.folder / "dns").started())
    side_by_side(lambda n: add_record(api, f"r{n}", "A", "192.0.2.1"), range(count))
    add_zone(api, bind, resyncSeconds=resync)
    lab.enter(Controller(lab.cluster).started())
    eventually(lambda: str(api.list("DNSRecord")).count("Published") == count, 200, every=1)
    before = bind.listings
    time.sleep(4 * resync)
    listings = Row(f"listings of an unchanged zone of {count:,} in 4 resyncs", "listings")
    listings.add(bind.listings - before)

    follows = Row("a Machine's state to the answer of `dig`, in that zone")
    spec = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": "nowhere"}}
    api.nic("eth0", "10.0.0.5")
    api.put(
        "Machine", "web", {"annotations": {"poollet.dev/dns-name": "web.example.test"}}, spec=spec
    )
    nics = [{"name": "eth0", "state": "Attached", "networkInterfaceRef": {"name": "eth0"}}]
    for state, answer in [("Running", ["10.0.0.5"]), ("Shutdown", [])] * 5:
        time.sleep(1)
        with follows.timing():
            api.patch("Machine", "web", status={"state": state, "networkInterfaces": nics})
            eventually(lambda answer=answer: bind.look_up("web", "A") == answer, every=0.03)
    return listings, follows


def _rate(work, count):
    started = time.monotonic()
    work()
    return count / (time.monotonic() - started)
