"""No image, and no registry, costs the host more than its stated share."""

import asyncio
import bz2
import contextlib
import gzip
import json
import lzma
import os
import sys
import tarfile

import pytest

from iri.images import Reference
from poollet.base.errors import Transient, Waiting
from poollet.images.cache import ImageCache
from poollet.images.fetching import saving
from poollet.images.options import ImageOptions
from poollet.runtime.devices import pulls
from poollet.runtime.jobs import Jobs, Waiter
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.tenants.tenants import Tenants
from tests.integration.test_images import LAYER, archive
from tests.lab.base import eventually, sh, side_by_side, unique
from tests.lab.drip import dripping_registry

# Prints how many MiB the pull added to the process's peak, and how it ended.
MEASURED_PULL = """
import pathlib, re, sys
from poollet.images.cache import ImageCache
from iri.images import Reference
from poollet.images.options import ImageOptions

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

reference, before = Reference.parse(sys.argv[2]), peak()
options = ImageOptions(state_dir=pathlib.Path(sys.argv[1]), insecure_registry=(reference.registry,))
try:
    outcome = ImageCache(options).pull(reference).size
except Exception as error:
    outcome = error
print(peak() - before, outcome)
"""
SIZE = 256 << 20


def header(name, size=0, kind=tarfile.REGTYPE, **pax):
    entry = tarfile.TarInfo(name)
    entry.size, entry.type, entry.pax_headers = size, kind, pax
    return entry.tobuf(tarfile.PAX_FORMAT)


def zeros(compress):
    return compress(header("disk/os.img", SIZE) + bytes(SIZE + 1024))


def many_headers():
    return gzip.compress(header("a", comment="c" * 900_000), 1) * 250


def sparse_map():
    pax = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0", "GNU.sparse.realsize": "1"}
    return gzip.compress(header("disk/a", 1 << 30, **pax) + b"99999999\n" + b"999\n" * 9_000_000, 1)


def greedy_xz():
    """Only its header claims the memory."""
    filters = [{"id": lzma.FILTER_LZMA2, "dict_size": 64 << 20, "mf": lzma.MF_HC3}]
    return lzma.compress(header("disk/os.img", 1) + bytes(2048), filters=filters)


@pytest.mark.parametrize(
    ("make", "outcome"),
    [
        (lambda: zeros(bz2.compress), str(SIZE)),
        (lambda: zeros(lambda data: gzip.compress(data, 1)), str(SIZE)),
        (lambda: zeros(lambda data: lzma.compress(data, preset=0)), str(SIZE)),
        (greedy_xz, "Memory usage limit"),
        (lambda: b"\x28\xb5\x2f\xfd" + bytes(99), "zstd can't read it"),
        (lambda: gzip.compress(header("a", SIZE, b"L") + bytes(SIZE), 1), "header of over 1 MiB"),
        (many_headers, "nor a containerDisk"),
        (sparse_map, "header of over 1 MiB"),
    ],
    ids=["bzip2", "gzip", "xz", "greedy xz", "zstd", "long name", "many headers", "sparse map"],
)
def test_no_layer_costs_much_memory(registry, folder, make, outcome):
    name = registry.push(unique("bomb"), {LAYER: make()})
    mebibytes, said = sh(sys.executable, "-c", MEASURED_PULL, folder, name).split(" ", 1)
    assert outcome in said
    assert int(mebibytes) < 50


def test_pulls_side_by_side_leave_the_reserve(registry, folder, monkeypatch):
    def pull(name):
        def note(*_):
            free.append(os.statvfs(folder).f_bavail * 4096)

        with contextlib.suppress(Transient):
            return cache.pull(Reference.parse(name), note)

    names = [
        registry.push(unique("large"), {"rootfs": os.urandom(1 << 20) * 110}) for _ in range(4)
    ]
    cache = ImageCache(ImageOptions(state_dir=folder, insecure_registry=(registry.address,)))
    sh("mount", "-t", "tmpfs", "-o", "size=470M", "tmpfs", folder)
    try:
        free = []
        pulled = side_by_side(pull, names)
        assert min(free) >= saving.RESERVE
        assert sum(map(bool, pulled)) <= 1
        assert any(pulled) or pull(names[0])
    finally:
        sh("umount", "--lazy", folder)


def test_a_pull_is_resumed_after_a_crash_and_ends_with_its_machine(make_host, api):
    def operations():
        return json.loads(host.cli("explain", "web", "-o", "json").stdout)["operations"]

    with dripping_registry() as drip:
        host = make_host(insecure_registry=drip.address).start()
        host.machine("web", image=f"{drip.address}/slow:v1")
        eventually(lambda: drip.connections)
        (pull,) = operations()
        assert (pull["kind"], pull["subject"]) == ("pull", f"{drip.address}/slow:v1")
        assert f"Under way: pull of {drip.address}" in host.cli("explain", "web").stdout

        host.kill()
        eventually(lambda: not drip.connections)
        host.start()
        eventually(lambda: drip.connections)
        assert operations() == [pull]

        api.delete("Machine", "web")
        api.await_gone("Machine", "web")
        eventually(lambda: not drip.connections)


async def test_slow_pulls_have_a_deadline_and_leave_turns_to_other_tenants(
    folder, registry, monkeypatch
):
    async def outcome(name, tenant):
        while True:
            try:
                return await puller.image(name, Waiter(tenant, "root"), tenant)
            except Waiting:
                await asyncio.sleep(0.05)

    with dripping_registry() as drip:
        options = RuntimeOptions(
            state_dir=folder, insecure_registry=(drip.address, registry.address)
        )
        puller = pulls.Pulls(ImageCache(options), Jobs(lambda _: None), Tenants(options))
        names = [f"{drip.address}/slow-{number}:v1" for number in range(30)]
        slow = [asyncio.create_task(outcome(name, "greedy")) for name in names]
        while len(drip.connections) < pulls.MOST_FOR_A_TENANT:
            await asyncio.sleep(0.05)
        assert (await outcome(registry.guest, "modest")).files
        assert len(drip.connections) == pulls.MOST_FOR_A_TENANT

        monkeypatch.setattr("poollet.images.paced.TIMEOUT", 0.5)
        with pytest.raises(Transient, match="less than 1 MiB a minute"):
            await slow[0]
        for task, name in zip(slow, names, strict=True):
            task.cancel()
            puller.leave(name, Waiter("greedy", "root"), "greedy")


def test_a_container_disk_with_more_than_a_disk_is_refused(folder, registry):
    def pull(*layers):
        kinds = [f"{LAYER};{number}" for number in range(len(layers))]
        name = registry.push(unique("layered"), dict(zip(kinds, layers, strict=True)))
        cache = ImageCache(ImageOptions(state_dir=folder, insecure_registry=(registry.address,)))
        return cache.pull(Reference.parse(name)).size

    old, readme = archive(("disk/os.img", b"old")), archive(("disk/README", b"text"))
    with pytest.raises(Transient, match=r"holds 'README' and 'os\.img'"):
        pull(old, readme)
    with pytest.raises(Transient, match=r"holds 'a\.md5' and 'os\.img'"):
        pull(archive(("disk/a.md5", b"sum"), ("disk/os.img", b"disk")))
    assert pull(old, archive(("disk/os.img", b"newer"))) == 5
    assert pull(old, archive(("disk/.wh.os.img", b""), ("disk/new.img", b"newest"))) == 6


async def test_a_pull_tells_its_progress(folder, registry):
    name = registry.push(unique("measured"), {"rootfs": os.urandom(3 << 20)})
    jobs = Jobs(lambda _: ended.set())
    ended = asyncio.Event()
    options = RuntimeOptions(state_dir=folder, insecure_registry=(registry.address,))
    with pytest.raises(Waiting):
        await pulls.Pulls(ImageCache(options), jobs, Tenants(options)).image(
            name, Waiter("vm", "root"), "tenant"
        )
    (pull,) = jobs.awaited_by("vm")
    await ended.wait()
    assert (pull.bytes_done, pull.bytes_total, pull.problem) == (3 << 20, 3 << 20, "")
    assert jobs.awaited_by("vm") == []
