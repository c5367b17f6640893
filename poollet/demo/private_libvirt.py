"""A libvirt of our own, which leaves the host's alone and leaves nothing behind."""

import contextlib
import os
import shutil
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from importlib import resources
from pathlib import Path

import psutil

from iri.server import is_served
from poollet.base.errors import Fatal
from poollet.base.files import make_dir
from poollet.controlplane.child import Child

_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"


class PrivateLibvirt:
    """For root, a system libvirt in namespaces of its own. For others, a session."""

    def __init__(self, folder: Path, *, own_network: bool = True) -> None:
        self.folder = make_dir(folder)
        self.is_system = os.geteuid() == 0
        self.socket = folder / "run/libvirt/libvirt-sock"
        self.uri = f"qemu+unix:///{'system' if self.is_system else 'session'}?socket={self.socket}"
        script = str(resources.files(__package__) / "private_libvirt.sh")
        environment = {"PATH": _PATH, "LANG": "C.UTF-8"}
        if self.is_system:
            namespaces = ["--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
            if own_network:
                namespaces.append("--net")
            command = ["unshare", *namespaces, "sh", script, str(folder)]
        else:
            command = ["libvirtd"]
            homes = {"RUNTIME_DIR": "run", "CONFIG_HOME": "etc", "CACHE_HOME": "cache"}
            environment |= {f"XDG_{name}": str(folder / home) for name, home in homes.items()}
            environment["HOME"] = str(folder)
        self.daemon = Child(command, folder / "libvirtd.log", environment)
        self._log_daemon = Child(["virtlogd"], folder / "virtlogd.log", environment)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        qemu = f"qemu-system-{os.uname().machine}"
        needed = ("libvirtd", "virtlogd", "qemu-img", qemu, "setpriv")
        if missing := [name for name in needed if not shutil.which(name, path=_PATH)]:
            raise Fatal(f"install libvirt and QEMU first: {', '.join(missing)} can't be found")

        async def is_ready() -> bool:
            return is_served(self.socket)

        async with contextlib.AsyncExitStack() as stack:
            if not self.is_system:
                make_dir(self.folder / "run", 0o700)
                stack.callback(_end, self._session_guests())
                await stack.enter_async_context(self._log_daemon.running())
            # The first process of a namespace ends only after all others in it.
            members: list[psutil.Process] = []
            stack.callback(_end, members)
            await stack.enter_async_context(self.daemon.running(is_ready))
            assert self.daemon.process
            members += psutil.Process(self.daemon.process.pid).children()
            yield

    def _session_guests(self) -> Iterator[psutil.Process]:
        """They outlive their libvirtd, and there is no namespace to take them along."""
        for pid_file in self.folder.glob("run/libvirt/qemu/run/*-*.pid"):
            with contextlib.suppress(psutil.Error, ValueError):
                guest = psutil.Process(int(pid_file.read_text()))
                if str(self.folder) in " ".join(guest.cmdline()):
                    yield guest


def _end(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
