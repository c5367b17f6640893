"""From nothing to a booted VM."""

import asyncio
import contextlib
import hashlib
import re
import shlex
import sys
import time
from collections.abc import Iterator
from ipaddress import ip_network
from pathlib import Path

from rich.console import Console

from iri.client import GrpcRuntime
from poollet.api import compute
from poollet.api.compute import Machine, MachineClass
from poollet.api.core import Secret
from poollet.api.meta import Key, Object, ObjectMeta, Ref
from poollet.api.networks import ipam, networking
from poollet.base.errors import Fatal
from poollet.base.tasks import forever, in_thread
from poollet.demo.playground import IMAGE, playground
from poollet.demo.tiny_guest import GREETING
from poollet.images.options import ImageOptions
from poollet.kube.client import named
from poollet.runtime.networks.netlink import host_routes
from poollet.runtime.networks.subnets import overlap

_HELLO = Key("default", "hello")
_IGNITION = b'{"ignition": {"version": "3.4.0"}}\n'
_BOOT_DEADLINE = 180
_SYSTEM_FOLDERS = {"/usr/bin", "/usr/local/bin"}

console = Console(highlight=False, markup=False, soft_wrap=True)


async def run_demo(kernel: Path | None) -> None:
    async with playground(kernel, _step, _aside) as place:
        try:
            async with asyncio.timeout(_BOOT_DEADLINE):
                with _step(f"Machine {_HELLO} is Running"):
                    for each in await in_thread(_objects):
                        await place.kube.create(each)
                    machine_id = await place.running(_HELLO)
                with _step("its serial port says:"):
                    greeting = await _greeting(place.runtime, machine_id)
        except TimeoutError:
            output = place.last_words
            raise Fatal(f"the guest did not greet in time; the agent last said: {output}") from None
        console.print(f"\n    {greeting}\n", style="bold")
        if hashlib.sha256(_IGNITION).hexdigest() not in greeting:
            raise Fatal("the guest did not get its Ignition data")
        _suggest(place.options, place.kubectl)
        if sys.stdout.isatty():
            console.print("\nCtrl-C stops the demo, and removes all of it.")
            await forever()
        console.print("\nThis is no terminal, so the demo ends here, and removes all of it.")


@contextlib.contextmanager
def _step(what: str) -> Iterator[None]:
    started = time.monotonic()
    with console.status(what):
        yield
    console.print(f"✓ {time.monotonic() - started:4.1f} s  {what}")


def _aside(text: str) -> None:
    console.print(f"          {text}", style="dim")


def _objects() -> list[Object]:
    hello = named(_HELLO)
    ref = Ref(name=_HELLO.name)
    cut = ipam.PrefixTemplate(spec=ipam.PrefixSpec(parent_ref=ref))
    address = networking.AddressSource(ephemeral=networking.EphemeralPrefix(prefix_template=cut))
    nic = networking.NetworkInterfaceSpec(network_ref=ref, ips=[address])
    own_nic = compute.EphemeralNic(
        network_interface_template=networking.NetworkInterfaceTemplate(spec=nic)
    )
    spec = compute.MachineSpec(
        machine_class_ref=Ref(name="tiny"),
        ignition_ref=compute.SecretKey(name=_HELLO.name),
        volumes=[compute.VolumeEntry(name="root", local_disk=compute.LocalDisk(image=IMAGE))],
        network_interfaces=[compute.NicEntry(name="eth0", ephemeral=own_nic)],
    )
    return [
        MachineClass(metadata=ObjectMeta(name="tiny"), capabilities={"cpu": 1, "memory": "192Mi"}),
        Secret(metadata=hello, data={"ignition.yaml": _IGNITION}),
        networking.Network(metadata=hello),
        ipam.Prefix(metadata=hello, spec=ipam.PrefixSpec(prefix=f"{_free_subnet()}.0/24")),
        Machine(metadata=hello, spec=spec),
    ]


def _free_subnet() -> str:
    """The agent runs outside libvirt's network namespace, so it sees the host's routes."""
    routes = [route for route, _ in host_routes()]
    candidates = ("10.77.0", "172.29.77", "192.168.177", "100.77.0")
    free = (c for c in candidates if not any(overlap(ip_network(f"{c}.0/24"), r) for r in routes))
    return next(free, candidates[0])


async def _greeting(runtime: GrpcRuntime, machine_id: str) -> str:
    output = ""
    async for chunk in runtime.read_log(machine_id, follow=True):
        output += chunk.decode(errors="replace")
        if match := re.search(f"{GREETING}.*(?=\r)", output):
            return match[0]
    raise Fatal("the Machine was deleted before its guest greeted")


def _suggest(options: ImageOptions, kubectl: Path) -> None:
    unlisted = {str(path.parent) for path in (kubectl, Path(sys.executable))} - _SYSTEM_FOLDERS
    folders = ":".join([*map(shlex.quote, sorted(unlisted)), "$PATH"])
    power_off = shlex.quote('{"spec": {"power": "Off"}}')
    console.print("Try, in another terminal:\n")
    for line in (
        f"export KUBECONFIG={options.state_dir}/kubeconfig POOLLET_STATE_DIR={options.state_dir}",
        f"export PATH={folders}",
        "kubectl get machinepools,machines",
        f"kubectl describe machine {_HELLO.name}",
        f"poollet console {_HELLO.name}",
        f"kubectl patch machine {_HELLO.name} --type merge -p {power_off}",
        f"kubectl delete machine {_HELLO.name}",
    ):
        console.print(f"    {line}", style="cyan")
