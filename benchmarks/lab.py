"""What the benchmarks share: the real parts, and ways to wait and to measure from outside."""

import contextlib
import functools
import json
import os
import time
from pathlib import Path

import psutil

from tests.conftest import cluster_with_classes
from tests.lab.base import eventually, sh, unique
from tests.lab.cluster import Refusal
from tests.lab.host import Host
from tests.lab.images import Registry, uefi_disk
from tests.lab.ironcore import BIN, TINY, IronCore
from tests.lab.virt import Virt

ROUNDS = int(os.environ.get("ROUNDS", 9))


class Lab:
    """One benchmark's. Each part starts when it is first used."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.enter = stack.enter_context

    @functools.cached_property
    def cluster(self):
        return self.enter(cluster_with_classes(self.folder / "cluster"))

    @functools.cached_property
    def common_cluster(self):
        """IronCore's own control plane, if its pair takes part."""
        if not BIN:
            return self.cluster
        cluster = self.enter(IronCore(self.folder / "ironcore").started())

        def has_class():
            with contextlib.suppress(Refusal):
                return cluster.api.put("MachineClass", "tiny", capabilities=TINY)

        eventually(has_class)
        return cluster

    @functools.cached_property
    def virt(self):
        return self.enter(Virt(self.folder / "virt").started())

    @functools.cached_property
    def registry(self):
        registry = self.enter(Registry(self.folder / "registry").started())
        registry.guest = registry.push_guest("guest")
        return registry

    @functools.cached_property
    def uefi_disk(self):
        return uefi_disk(self.folder)

    def host(self, cluster=None, virt=None, **flags):
        cluster, folder = cluster or self.cluster, self.folder / unique("h")
        folder.mkdir()
        folder.chmod(0o711)
        api = cluster.api.in_new_namespace()
        host = Host(folder, cluster, virt or self.virt, self.registry, api, **flags)
        host.folder = folder
        return self.enter(_killed_at_the_end(host))


@contextlib.contextmanager
def _killed_at_the_end(host):
    try:
        yield host
    finally:
        host.kill()


@contextlib.contextmanager
def watched(api, kind="Machine", timeout=300, **query):
    """Gives `until(holds, count)`, which waits for that many objects; a deleted one is None."""
    url, session = api.url(kind), api.inside(api.namespace).session
    version = api.send("GET", url, limit=1)["metadata"]["resourceVersion"]
    query |= {"watch": 1, "resourceVersion": version, "timeoutSeconds": timeout}

    def until(holds, count=1):
        done = set()
        for event in map(json.loads, lines):
            if holds(None if event["type"] == "DELETED" else event["object"]):
                done.add(event["object"]["metadata"]["name"])
                if len(done) == count:
                    return
        raise TimeoutError(f"only {len(done)} of {count} got there")

    with session.get(url, params=query, stream=True) as events:
        lines = events.iter_lines(chunk_size=None)
        yield until


def halt_new_guests(virt):
    """Their firmware halts at its first instruction, so that emulating them decides no race."""
    for firmware in {each.resolve() for each in Path("/usr/share/OVMF").glob("*CODE*.fd")}:
        reset_vector = bytes.fromhex("faf4ebfd").ljust(16, b"\0")  # cli; hlt; and again
        halting = virt.folder / firmware.name
        halting.write_bytes(reset_vector.rjust(firmware.stat().st_size, b"\0"))
        sh(
            "nsenter",
            "--mount",
            f"--target={virt.libvirtd().pid}",
            "mount",
            "-B",
            halting,
            firmware,
        )


def in_state(state):
    return lambda machine: machine["status"].get("state") == state


def has_attached(name):
    def holds(machine):
        status = machine["status"]
        entries = status.get("volumes", []) + status.get("networkInterfaces", [])
        return any((each["name"], each["state"]) == (name, "Attached") for each in entries)

    return holds


def cpu_seconds(*pids):
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def cpu_percent(*pids, seconds):
    before = cpu_seconds(*pids)
    time.sleep(seconds)
    return (cpu_seconds(*pids) - before) / seconds * 100


def mebibytes(*pids, measure="pss"):
    return sum(getattr(psutil.Process(pid).memory_full_info(), measure) for pid in pids) / 2**20
