"""A standalone poollet on a private libvirt, with a tiny guest image. It leaves nothing behind."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from iri.client import GrpcRuntime
from iri.images import Reference
from poollet.api.compute import Machine, MachinePool
from poollet.api.meta import Key
from poollet.base.errors import Fatal
from poollet.base.files import PASSABLE
from poollet.base.tasks import in_thread
from poollet.controlplane.child import Child, free_ports, own_command
from poollet.controlplane.programs import find_programs
from poollet.credentials.connect import connect
from poollet.demo.private_libvirt import PrivateLibvirt
from poollet.demo.tiny_guest import COMMAND_LINE, tiny_guest
from poollet.images.cache import ImageCache
from poollet.images.converting.formats import INITRAMFS, KERNEL
from poollet.images.options import ImageOptions
from poollet.kube.client import Kube, Scope
from poollet.kube.errors import ApiError
from poollet.kube.informer import watching

POOL = "demo"
IMAGE = "tiny"


@dataclass(frozen=True)
class Playground:
    """The running parts of that private host."""

    folder: Path
    options: ImageOptions
    guest: Path  # the folder of its kernel and initramfs
    kubectl: Path
    libvirt: PrivateLibvirt
    kube: Kube
    runtime: GrpcRuntime

    @property
    def last_words(self) -> str:
        """The agent's."""
        return (self.folder / "poollet.log").read_text().splitlines()[-1]

    async def running(self, key: Key) -> str:
        """Waits for that Machine, and gives its VM's ID."""
        changed = asyncio.Event()
        async with watching(self.kube, Machine, lambda _: changed.set(), Scope.only(key)) as watch:
            while True:
                await changed.wait()
                changed.clear()
                machine = watch.get(key)
                if machine and machine.status.state == "Running":
                    return machine.status.vm_id
                for each in machine.status.conditions if machine else ():
                    if each.reason.endswith(("Failed", "NoRoom", "Refused")):
                        raise Fatal(f"the Machine can't start: {each.message}")


@contextlib.asynccontextmanager
async def playground(
    kernel: Path | None,
    step: Callable[[str], contextlib.AbstractContextManager[object]],
    report: Callable[[str], object],
    parent: Path = Path("/tmp"),  # short, since the paths of sockets end at 108 bytes
) -> AsyncIterator[Playground]:
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        folder = stack.enter_context(_scratch_folder(parent))
        options = ImageOptions(state_dir=folder / "state")
        with step("etcd and Kubernetes"):
            programs = await find_programs(report)
        with step("a tiny guest image"):
            guest = await in_thread(lambda: tiny_guest(report, kernel))
            files = {name: guest / name for name in (KERNEL, INITRAMFS)}
            ImageCache(options).add(Reference.parse(IMAGE), files, COMMAND_LINE)
        with step("a private libvirt"):
            libvirt = PrivateLibvirt(folder / "virt")
            await enter(libvirt.running())
        with step(f"poollet run --standalone --pool-name {POOL}"):
            kubeconfig = options.state_dir / "kubeconfig"
            await enter(_agent(options, libvirt, folder).running(lambda: _has_pool(kubeconfig)))
        kube = await enter(connect(kubeconfig))
        runtime = await enter(GrpcRuntime(options.runtime_socket))
        yield Playground(folder, options, guest, programs["kubectl"], libvirt, kube, runtime)


@contextlib.contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="poollet-", dir=parent) as name:
        Path(name).chmod(PASSABLE)
        yield Path(name)


def _agent(options: ImageOptions, libvirt: PrivateLibvirt, folder: Path) -> Child:
    api_port, pool_port, console_port = free_ports(3)
    flags = {
        "pool-name": POOL,
        "state-dir": options.state_dir,
        "libvirt-uri": libvirt.uri,
        "standalone-address": f"127.0.0.1:{api_port}",
        "address": f"127.0.0.1:{pool_port}",
        "streaming-address": f"127.0.0.1:{console_port}",
        "health-probe-bind-address": 0,
        "addresses-ip-override": "127.0.0.1",
        "network-interface-plugin-name": "bridge" if libvirt.is_system else "isolated",
        "host-firewall": "false",  # the machine's own rules are not ours to change
        "cpu-overcommit": 4,
        "reserved-memory": "256Mi",
        "gc-vm-graceful-shutdown-timeout": "30s",
    }
    arguments = [f"--{flag}={value}" for flag, value in flags.items()]
    return own_command(folder / "poollet.log", "run", "--standalone", *arguments, grace=5)


async def _has_pool(kubeconfig: Path) -> bool:
    if not kubeconfig.exists():
        return False
    with contextlib.suppress(ApiError):
        async with connect(kubeconfig) as kube:
            return await kube.get(MachinePool, Key("", POOL)) is not None
    return False
