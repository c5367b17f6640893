"""The process itself: starting, resting, stopping, and being scraped."""

import contextlib
import time

import psutil
import requests

from benchmarks.bench import Row, timed
from tests.lab.base import eventually
from tests.lab.host import poollet

MANY = 50
REST = 20


def start_and_stop(bench):
    ready, stop = Row("start to ready", "ms"), Row("SIGTERM to exit", "ms")
    help_ = Row("`poollet --help`", "ms")
    with bench.host() as host:

        def is_ready():
            with contextlib.suppress(requests.ConnectionError):
                return requests.get(f"http://127.0.0.1:{host.health_port}/readyz").ok

        for _ in range(5):
            with timed(ready.poollet):
                host.launch()
                eventually(is_ready)
            with timed(stop.poollet):
                host.stop()
            with timed(help_.poollet):
                poollet("--help")
    return ready, stop, help_


def at_rest(bench):
    scrape = Row(f"a scrape with {MANY} VMs", "ms")
    with bench.host(cpu_overcommit=MANY, metrics_secure="false") as host:
        host.start(metrics_bind_address=f"127.0.0.1:{host.metrics_port}")
        rows = _rest(host, "no VM")
        for number in range(MANY):
            host.machine(f"web-{number}")
            # Paused, as a small host can't emulate that many guests.
            host.guest(f"web-{number}").domain.suspend()
        rows += _rest(host, f"{MANY} VMs")
        for _ in range(9):
            with timed(scrape.poollet):
                text = requests.get(f"http://127.0.0.1:{host.metrics_port}/metrics").text
            assert text.count("poollet_vm_cpu_seconds_total{") == MANY
    return *rows, scrape


def demo(_):
    row = Row("`poollet demo`, warm, to its end", "ms")
    poollet("demo")
    with timed(row.poollet):
        assert "Hello from" in poollet("demo").stdout
    return (row,)


def _rest(host, what):
    process = psutil.Process(host.process.pid)
    time.sleep(3)
    cpu, writes = sum(process.cpu_times()[:2]), len(host.cluster.writes_of(host.pool))
    time.sleep(REST)
    return [
        Row(f"memory (RSS) at rest, {what}", "MiB", [process.memory_info().rss / 2**20]),
        Row(f"CPU at rest, {what}", "%", [(sum(process.cpu_times()[:2]) - cpu) / REST * 100]),
        Row(
            f"API writes at rest, the Lease aside, {what}",
            "writes",
            [len(host.cluster.writes_of(host.pool)) - writes],
        ),
    ]
