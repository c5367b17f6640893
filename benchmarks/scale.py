"""How cost grows. The guests are those of libvirt's test driver, which runs nothing."""

import contextlib
import sys
import time

import libvirt
import requests

from benchmarks.lab import ROUNDS, cpu_percent, cpu_seconds, in_state, mebibytes, watched
from benchmarks.results import FLOOR, Row
from poollet.controlplane.programs import find_programs
from tests.lab.base import call, eventually, sh, side_by_side
from tests.lab.host import POOLLET


def roomy_host(lab, **flags):
    """Its driver lives in libvirtd, and keeps its domains while a connection is open."""
    uri = f"test+unix:///default?socket={lab.virt.socket}"
    lab.enter(contextlib.closing(libvirt.open(uri)))
    host = lab.host(**{"libvirt_uri": uri, "preferred_domain_types": "test"} | flags)
    host.flags["gc_vm_graceful_shutdown_timeout"] = 0  # it has no power button
    host.command = [sys.executable, "-m", "benchmarks.roomy_poollet", "run"]
    return host


def thousand(lab):
    host, rows, made = roomy_host(lab).start(), [], 0
    pid, api = host.process.pid, host.api
    for count in (20, 100, 920, 1000):
        cpu, started = cpu_seconds(pid), time.monotonic()
        with watched(api, timeout=900) as until:
            side_by_side(lambda n: host.machine(f"web-{n}", image=None), range(made, count))
            until(in_state("Running"), count - made)
        seconds = time.monotonic() - started
        _await_calm(pid)  # or the next batch would pay for the end of this one
        each, made = 1000 / (count - made), count
        if count == 20:
            base = mebibytes(pid, measure="uss")
        if count not in (100, 1000):
            continue
        rows += [
            Row(f"time for each new Machine, up to {count}").add(seconds * each),
            Row(f"the agent's CPU for each, up to {count}").add((cpu_seconds(pid) - cpu) * each),
            Row(f"its memory for each of {count}", "KiB").add(
                (mebibytes(pid, measure="uss") - base) * 1024 / (count - 20)
            ),
            change := Row(f"power Off to Shutdown, among {count}"),
        ]
        for name in (f"web-{number}" for number in range(count - 20, count)):
            with watched(api, fieldSelector=f"metadata.name={name}") as until, change.timing():
                host.edit(name, power="Off")
                until(in_state("Shutdown"))

    host.stop()
    writes, ready = len(lab.cluster.writes_of(host.pool)), Row("restart to ready, with 1000")
    with ready.timing():
        await_ready(host.launch())
    calm = Row("from then until it has looked at all of them")
    with calm.timing():
        _await_calm(host.process.pid)
    written = len(lab.cluster.writes_of(host.pool)) - writes
    return *rows, ready, calm, Row("API writes in that restart", "writes").add(written)


def _await_calm(pid):
    eventually(lambda: cpu_percent(pid, seconds=0.3) < 10, every=0)


def add_a_thousand(api):
    def add(number):
        nic = api.nic(f"web-{number}", f"10.0.{number // 250}.{2 + number % 250}")
        spec = {"machineClassRef": {"name": "tiny"}, "networkInterfaces": [nic]}
        api.put("Machine", f"web-{number}", spec=spec)

    side_by_side(add, range(1000))


def listing(lab):
    row = Row("`poollet list` with 1,000 Machines, beside `kubectl get`")
    add_a_thousand(lab.cluster.api)
    where = f"--kubeconfig={lab.cluster.kubeconfig}"
    kubectl = call(find_programs(print))["kubectl"]
    for _ in range(ROUNDS):
        with row.timing(FLOOR):
            sh(kubectl, "get", "machines", where, f"--cache-dir={lab.folder}/kubectl")
        with row.timing():
            assert len(sh(POOLLET, "list", where).splitlines()) == 1001
    return (row,)


def strangers(lab):
    host = roomy_host(lab).start()
    api, spec = host.api, {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": "other"}}
    host.machine("own", image=None, nics=[api.nic("own", "10.0.0.5")])
    api.await_state("own", "Running")
    kinds = {
        "Machine": {"spec": spec},
        "NetworkInterface": {"spec": {"networkRef": {"name": "net"}}},
        "Volume": {"spec": {}},
        "Secret": {"stringData": {"key": "x" * 1000}},
    }

    def after_a_restart():
        host.stop()
        await_ready(host.launch())
        time.sleep(3)
        return mebibytes(host.process.pid)

    def own_requests():
        made = lab.cluster.requests_of(host.pool)
        return sum(verb != "watch" and resource != "leases" for verb, resource, _ in made)

    before, requests_before = after_a_restart(), own_requests()
    cpu, started = cpu_seconds(host.process.pid), time.monotonic()
    for kind, content in kinds.items():
        side_by_side(lambda n, k=kind, c=content: api.put(k, f"other-{n}", **c), range(2500))
    cpu = (cpu_seconds(host.process.pid) - cpu) / (time.monotonic() - started) * 100
    return (
        Row("its CPU while 10,000 objects of other hosts are made", "%").add(cpu),
        Row("requests that they cause it", "requests").add(own_requests() - requests_before),
        Row("memory that they add after a restart", "%").add(
            (after_a_restart() / before - 1) * 100
        ),
    )


def await_ready(host):
    def is_ready():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{host.health_port}/readyz").ok

    eventually(is_ready, every=0.03)
