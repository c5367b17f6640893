"""What a host costs the API server, among few others and among many."""

import json
import math
import os
import subprocess
import sys
import time
from collections import Counter
from urllib.parse import parse_qs

import psutil

from benchmarks.lab import cpu_percent, in_state, mebibytes, watched
from benchmarks.results import NEVER, Row
from tests.lab.base import eventually, sh, side_by_side
from tests.lab.cluster import pool_user
from tests.lab.host import as_flags

AGENTS = int(os.environ.get("AGENTS", 200))
MACHINES_EACH = int(os.environ.get("MACHINES_EACH", 50))
_AT_ONCE = 5
_MINUTE = 60
_MEMORY_TO_LEAVE = 3 << 30


def many_hosts(lab):
    fleet, rows = _Fleet(lab), []
    for count in (math.ceil(AGENTS / 10), AGENTS):
        fleet.grow_to(count)
        rows += fleet.cost_at_rest()
    return *rows, fleet.one_more_machine(), *fleet.restart_of_the_api(), fleet.restart_of_all()


class _Fleet:
    def __init__(self, lab):
        self.lab, self.cluster, self.hosts = lab, lab.cluster, []
        time.sleep(15)  # the API server is busy after its start
        self._idle_cpu = cpu_percent(*self._control_plane(), seconds=15)
        self._idle_memory = mebibytes(*self._control_plane())
        command = sys.executable, "-m", "benchmarks.forked_poollets"
        self._forks = lab.enter(subprocess.Popen(command, stdin=subprocess.PIPE, text=True))

    def grow_to(self, count):
        """Or as far as memory allows."""
        while len(self.hosts) < count and psutil.virtual_memory().available > _MEMORY_TO_LEAVE:
            new = [self._start_host() for _ in range(min(_AT_ONCE, count - len(self.hosts)))]
            side_by_side(_fill, new)
        time.sleep(5)

    def cost_at_rest(self):
        count = len(self.hosts)
        for direction in ("-s", "-d"):
            sh("iptables", "-I", "INPUT", direction, "127.0.0.2")
        audit = _Audit(self.cluster)
        cpu = cpu_percent(*self._control_plane(), seconds=_MINUTE) - self._idle_cpu
        counters = sh("iptables", "-nvxL", "INPUT").splitlines()
        requests = audit.new_requests()
        for direction in ("-s", "-d"):
            sh("iptables", "-D", "INPUT", direction, "127.0.0.2")
        traffic = sum(int(line.split()[1]) for line in counters if "127.0.0.2" in line)
        memory = mebibytes(*self._control_plane()) - self._idle_memory
        totals = {
            "a host's requests, new watches included": ("a minute", len(requests)),
            "its traffic, both ways, with TCP and TLS": ("KiB a minute", traffic / 1024),
            "CPU of API server and etcd for each host": ("%", cpu),
            "their memory for each host": ("MiB", memory),
        }
        return [
            Row(f"{work}, among {count}", unit).add(total / count)
            for work, (unit, total) in totals.items()
        ]

    def one_more_machine(self):
        row = Row("create to Running, on one of them")
        for host in self.hosts[-9:]:
            with watched(host.api) as until, row.timing():
                host.machine("late", image=None)
                until(in_state("Running"))
        return row

    def restart_of_the_api(self):
        watches = len(_watches_in(self.cluster.requests(f'"{pool_user(self.hosts[-1].pool)}"')))
        self.cluster.audit_log.unlink()  # the next API server starts a new one
        self.cluster.restart_api_server()
        audit, requests = _Audit(self.cluster, from_the_start=True), []

        def all_watch_again():
            requests.extend(audit.new_requests())
            return len(_watches_in(requests)) >= watches * len(self.hosts)

        back = Row(f"the API's return until all {len(self.hosts)} agents watch again", "s")
        started = time.monotonic()
        try:
            eventually(all_watch_again, 300, every=1)
            back.add(round(time.monotonic() - started))
        except AssertionError:
            back.add(NEVER)
        lists = [each["requestReceivedTimestamp"] for each in requests if each["verb"] == "list"]
        busiest = max(Counter(moment[:21] for moment in lists).values())
        return (
            back,
            Row("their lists that come in the busiest 0.1 s", "%").add(busiest / len(lists) * 100),
            Row("a host's watches", "watches").add(watches),
        )

    def restart_of_all(self):
        """Each agent's first lists must be current, which an old etcd made costly."""
        row = Row(f"all {len(self.hosts)} agents start at once, until all are registered", "s")
        for agent in psutil.Process(self._forks.pid).children():
            agent.kill()
        started = time.monotonic()
        for host in self.hosts:
            host.log_file.write_text("")
            self._fork(host)
        waiting = list(self.hosts)

        def are_all_back():
            waiting[:] = [host for host in waiting if "registered" not in host.log]
            return not waiting

        eventually(are_all_back, 600, every=1)
        return row.add(round(time.monotonic() - started))

    def _fork(self, host):
        print(json.dumps([str(host.log_file), *as_flags(host.flags)]), file=self._forks.stdin)
        self._forks.stdin.flush()

    def _start_host(self):
        pool = f"fleet-{len(self.hosts)}"
        host = self.lab.host(
            pool_name=pool,
            kubeconfig=self.cluster.cuttable_kubeconfig(pool),
            # Its driver is in its own process, so that it hears of no other host's domains.
            libvirt_uri="test:///default",
            preferred_domain_types="test",
        )
        self._fork(host)
        self.hosts.append(host)
        return host

    def _control_plane(self):
        return self.cluster.api_server.process.pid, self.cluster.etcd.process.pid


class _Audit:
    """The agents' requests. The log is too long to read whole each time."""

    def __init__(self, cluster, from_the_start=False):
        self._log = cluster.audit_log
        self._read = 0 if from_the_start else self._log.stat().st_size

    def new_requests(self):
        with self._log.open("rb") as file:
            file.seek(self._read)
            whole_lines = file.read().split(b"\n")[:-1]
        self._read += sum(len(line) + 1 for line in whole_lines)
        entries = (json.loads(line) for line in whole_lines if line.startswith(b'{"kind"'))
        return [each for each in entries if each["stage"] == "RequestReceived"]


def _fill(host):
    eventually(lambda: "registered" in host.log, every=0.2)
    with watched(host.api) as until:
        for number in range(MACHINES_EACH):
            host.machine(f"web-{number}", image=None)
        until(in_state("Running"), MACHINES_EACH)


def _watches_in(requests):
    """One that was renewed counts once."""
    watches = set()
    for request in (each for each in requests if each["verb"] == "watch"):
        path, _, query = request["requestURI"].partition("?")
        selectors = [str(parse_qs(query).get(f"{by}Selector")) for by in ("field", "label")]
        watches.add((request["user"]["username"], path, *selectors))
    return watches
