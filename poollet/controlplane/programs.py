"""etcd and Kubernetes' programs: from PATH, else pinned from conda-forge."""

import asyncio
import contextlib
import fcntl
import os
import platform
import shutil
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from poollet.base.errors import Fatal

_KUBERNETES = ("kubernetes-server=1.34.3", "kubernetes-client=1.34.3")
# etcd can't skip a minor version, so a host keeps the one that wrote its data. conda-forge has no
# Arm build of the older one.
PACKAGES = {
    "x86_64": ("etcd=3.4.16", *_KUBERNETES),
    "aarch64": ("etcd=3.7.4", *_KUBERNETES),
}
PROGRAMS = ("etcd", "etcdctl", "kube-apiserver", "kube-controller-manager", "kubectl")


def cache_dir() -> Path:
    if under_systemd := os.environ.get("CACHE_DIRECTORY"):
        return Path(under_systemd)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "poollet"


async def find_programs(report: Callable[[str], object]) -> dict[str, Path]:
    found = {name: Path(path) for name in PROGRAMS if (path := shutil.which(name))}
    if len(found) < len(PROGRAMS):
        folder = await from_conda_forge(_packages_for(found), report)
        found = {name: folder / name for name in PROGRAMS} | found
    return found


def _packages_for(found: Collection[str]) -> Sequence[str]:
    if "etcd" in found and "etcdctl" in found:
        return _KUBERNETES
    architecture = platform.machine()
    if architecture not in PACKAGES:
        raise Fatal(f"conda-forge has no etcd for {architecture}: put etcd and etcdctl on PATH")
    return PACKAGES[architecture]


def restore_program(programs: dict[str, Path]) -> Path:
    """From etcd 3.6 on, only etcdutl restores a snapshot. Before 3.5, there is none."""
    utility = programs["etcd"].with_name("etcdutl")
    return utility if utility.exists() else programs["etcdctl"]


async def from_conda_forge(packages: Sequence[str], report: Callable[[str], object]) -> Path:
    """Gives the folder of the programs."""
    root = cache_dir()
    root.mkdir(parents=True, exist_ok=True)
    prefix = root / "_".join(packages).replace("=", "-")
    with (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            report(f"downloading {', '.join(packages)} from conda-forge to {root}")
            # In a process of its own, since the installer's memory would stay with ours.
            command = [sys.executable, "-m", "poollet.controlplane.conda", str(prefix), *packages]
            process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
            try:
                _, errors = await process.communicate()
            finally:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
            if not (prefix / "complete").exists():
                cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
                raise Fatal(f"{', '.join(packages)} can't be installed: {cause}")
    return prefix / "bin"
