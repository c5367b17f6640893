"""Times poollet's guests on this host, beside plain ones that libvirt alone starts."""

import asyncio
import contextlib
import os
import shutil
import statistics
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from poollet.api import compute
from poollet.api.compute import Machine, MachineClass
from poollet.api.meta import Key, ObjectMeta, Ref
from poollet.base.errors import Fatal
from poollet.demo.playground import IMAGE, POOL, Playground, playground
from poollet.demo.tiny_guest import COMMAND_LINE, GREETING
from poollet.images.converting.formats import INITRAMFS, KERNEL
from poollet.kube.client import named
from poollet.runtime.domain.markup import tag, text_of
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.hypervisor import Hypervisor

_CLASS = "measured"
_MEMORY = 256 << 20
_DISK = 512 << 20
_ROUND_DEADLINE = 600  # seconds
_WRITES = {
    "256 MiB are written and synced": "dd bs=1M count=256 oflag=direct conv=fsync",
    "2,000 blocks of 4 KiB, one at a time": "dd bs=4k count=2000 oflag=direct conv=fsync",
}
# The private libvirt has folders of its own in their place.
_HIDDEN = tuple(map(Path, ("/run", "/var/lib", "/var/log", "/var/cache")))


class Result(NamedTuple):
    """Medians, in milliseconds."""

    work: str
    libvirt: float
    poollet: float


class _Times:
    def __init__(self) -> None:
        self._samples: defaultdict[str, list[float]] = defaultdict(list)

    @contextlib.contextmanager
    def of(self, work: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._samples[work].append((time.perf_counter() - started) * 1000)

    @property
    def medians(self) -> dict[str, float]:
        return {work: statistics.median(samples) for work, samples in self._samples.items()}


async def measure(
    rounds: int, parent: Path, kernel: Path | None, report: Callable[[str], object]
) -> tuple[str, list[Result]]:
    """Gives libvirt's type of domain too, which tells whether they had KVM."""
    if any(map(parent.is_relative_to, _HIDDEN)):
        raise Fatal(f"a private libvirt can't see {parent}: bind-mount it elsewhere")
    ours, plain = _Times(), _Times()
    async with playground(kernel, lambda _: contextlib.nullcontext(), report, parent) as place:
        size: dict[str, str | int] = {"cpu": _cpus(), "memory": _MEMORY}
        await place.kube.create(MachineClass(metadata=ObjectMeta(name=_CLASS), capabilities=size))
        hypervisor = Hypervisor(place.libvirt.uri)
        try:
            for number in range(rounds):
                report(f"round {number + 1} of {rounds}")
                async with asyncio.timeout(_ROUND_DEADLINE):
                    async with _our_guest(place, number, ours) as machine_id:
                        model = ElementTree.fromstring(
                            await hypervisor.guest(machine_id).live_xml()
                        )
                        await _write(hypervisor, machine_id, "/dev/vdb", ours)
                    async with _plain_guest(place, hypervisor, model, plain) as machine_id:
                        await _write(hypervisor, machine_id, "/dev/vda", plain)
        except TimeoutError:
            raise Fatal(
                f"a guest did not answer; the agent last said: {place.last_words}"
            ) from None
    results = [Result(work, plain.medians[work], time) for work, time in ours.medians.items()]
    return model.get("type", ""), results


@contextlib.asynccontextmanager
async def _our_guest(place: Playground, number: int, times: _Times) -> AsyncIterator[str]:
    key = Key("default", f"measured-{number}")
    spec = compute.MachineSpec(
        machine_class_ref=Ref(name=_CLASS),
        machine_pool_ref=Ref(name=POOL),
        volumes=[
            compute.VolumeEntry(name="root", local_disk=compute.LocalDisk(image=IMAGE)),
            compute.VolumeEntry(name="data", empty_disk=compute.EmptyDisk(size_limit=_DISK)),
        ],
    )
    with times.of("create to the guest's first answer"):
        with times.of("create to Running"):
            machine = await place.kube.create(Machine(metadata=named(key), spec=spec))
            machine_id = await place.running(key)
        await _greeted(MachineFiles(place.options.state_dir, machine_id).serial_log(selinux=False))
    yield machine_id
    await place.kube.delete(machine)
    while await place.kube.get(Machine, key):
        await asyncio.sleep(0.1)


@contextlib.asynccontextmanager
async def _plain_guest(
    place: Playground, hypervisor: Hypervisor, model: ElementTree.Element, times: _Times
) -> AsyncIterator[str]:
    """The least that boots it, with the model's machine type and CPU, and libvirt's defaults."""
    name = str(uuid.uuid4())
    folder = place.folder / name
    shutil.copytree(place.guest, folder)
    folder.chmod(0o755)
    with (folder / "disk").open("wb") as disk:
        disk.truncate(_DISK)
    boot = tag("kernel", str(folder / KERNEL)), tag("initrd", str(folder / INITRAMFS))
    disk_parts = tag("source", file=folder / "disk"), tag("target", dev="vda", bus="virtio")
    devices = (
        tag("disk", *disk_parts, type="file"),
        tag("serial", tag("log", file=folder / "log"), type="pty"),
        tag("controller", type="usb", model="none"),
        tag("memballoon", model="none"),
    )
    domain = tag(
        "domain",
        tag("name", name),
        tag("uuid", name),
        *(model.find(part) for part in ("memory", "vcpu", "features", "cpu")),
        tag("os", model.find("os/type"), *boot, tag("cmdline", COMMAND_LINE)),
        tag("devices", *devices),
        type=model.get("type"),
    )
    with times.of("create to the guest's first answer"):
        with times.of("create to Running"):
            await hypervisor.call(lambda connection: connection.createXML(text_of(domain)))
        await _greeted(folder / "log")
    yield name
    await hypervisor.guest(name).cut_power()
    shutil.rmtree(folder)


async def _greeted(serial_log: Path) -> None:
    while GREETING.encode() not in serial_log.read_bytes():
        await asyncio.sleep(0.005)


async def _write(hypervisor: Hypervisor, machine_id: str, disk: str, times: _Times) -> None:
    async with hypervisor.guest(machine_id).serial_port() as port:

        async def run(command: str) -> None:
            await port.write(f"{command}; echo status=$?.\n".encode())
            output = b""
            while b"status=0." not in output:
                output += await port.read()
                if b"status=1" in output:
                    raise Fatal(f"the guest can't write: {output.decode(errors='replace')[-200:]}")

        await run("true")
        for work, command in _WRITES.items():
            with times.of(work):
                await run(f"{command} if=/dev/zero of={disk}")


def _cpus() -> int:
    return min(2, os.cpu_count() or 1)
