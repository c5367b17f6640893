"""What the benchmarks share: the lab, a stopwatch, and a row of results."""

import contextlib
import json
import statistics
import time
from dataclasses import dataclass, field

from tests.lab.host import Host


@dataclass
class Row:
    work: str
    unit: str
    poollet: list[float] = field(default_factory=list)
    floor: list[float] = field(default_factory=list)

    def __str__(self):
        def cell(samples):
            if len(samples) < 2:
                return "".join(f"{each:.4g}" for each in samples)
            return f"{statistics.median(samples):.4g} ({max(samples):.4g})"

        return f"| {self.work} | {self.unit} | {cell(self.poollet)} | {cell(self.floor)} |"


@contextlib.contextmanager
def timed(samples):
    started = time.perf_counter()
    yield
    samples.append((time.perf_counter() - started) * 1000)


class Bench:
    def __init__(self, folder, cluster, virt, registry):
        self.folder, self.cluster, self.virt, self.registry = folder, cluster, virt, registry

    @contextlib.contextmanager
    def host(self, **flags):
        api = self.cluster.api.in_new_namespace()
        host = Host(self.folder, self.cluster, self.virt, self.registry, api, **flags)
        try:
            yield host
        finally:
            host.kill()
            self.virt.clear()


@contextlib.contextmanager
def timed_until(api, name, holds, samples):
    """From the start of the body until a watch on the API shows that `holds(status)`."""
    query = {"watch": 1, "fieldSelector": f"metadata.name={name}", "timeoutSeconds": 300}
    watcher = api.inside(api.namespace).session
    with watcher.get(api.url("Machine"), params=query, stream=True) as events, timed(samples):
        yield
        for line in events.iter_lines(chunk_size=None):
            event = json.loads(line)
            if holds(None if event["type"] == "DELETED" else event["object"]["status"]):
                return
        raise TimeoutError(f"Machine {name} never got there")


def attached(name):
    def holds(status):
        entries = status.get("volumes", []) + status.get("networkInterfaces", [])
        return any((each["name"], each["state"]) == (name, "Attached") for each in entries)

    return holds
