"""etcd and Kubernetes' programs: from PATH, else from Debian or conda-forge."""

import asyncio
import contextlib
import fcntl
import platform
import shutil
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from poollet.base.errors import Fatal, Transient
from poollet.base.files import cache_dir
from poollet.controlplane.debian import download_etcd

_KUBERNETES = ("kubernetes-server=1.34.3", "kubernetes-client=1.34.3")
# On x86, conda-forge has only an etcd that is past its end of life. Debian's takes its place.
PACKAGES = {
    "x86_64": ("etcd=3.4.16", *_KUBERNETES),
    "aarch64": ("etcd=3.7.4", *_KUBERNETES),
}
PROGRAMS = ("etcd", "etcdctl", "kube-apiserver", "kube-controller-manager", "kubectl")


async def find_programs(
    report: Callable[[str], object], *, upgrade: bool = False
) -> dict[str, Path]:
    """With `upgrade`, it gets Debian's etcd if that is missing, and goes on without if it can't."""
    found = {name: Path(path) for name in PROGRAMS if (path := shutil.which(name))}
    if len(found) == len(PROGRAMS):
        return found
    packages = _packages_for(found)
    folder = await from_conda_forge(packages, report)
    if packages == PACKAGES["x86_64"]:
        debians = cache_dir() / "etcd-debian-13"
        if upgrade and not debians.exists():
            report(f"downloading etcd from Debian 13 to {debians}")
            try:
                await download_etcd(debians)
            except Transient as error:
                report(f"going on with an old etcd, which can't have other members: {error}")
        if debians.exists():
            found |= {name: debians / name for name in ("etcd", "etcdctl")}
    return {name: folder / name for name in PROGRAMS} | found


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
