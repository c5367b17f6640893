"""A guest of a few megabytes, built from the distribution's kernel and busybox."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from importlib import resources
from pathlib import Path

from poollet.base.errors import Fatal
from poollet.base.files import cache_dir, draft_dir, publish_dir

GREETING = "Hello from a poollet guest"
COMMAND_LINE = f"console={'ttyAMA0' if os.uname().machine == 'aarch64' else 'ttyS0'} quiet panic=-1"

_INIT = (resources.files(__package__) / "guest_init.sh").read_bytes()
_MODULES = (
    "virtio_pci",
    "virtio_blk",
    "virtio_net",
    "virtio_balloon",
    "qemu_fw_cfg",
    "button",
    "evdev",
)
_UNPACKERS = {".ko": "cat", ".xz": "xzcat", ".zst": "zstdcat", ".gz": "zcat"}


def tiny_guest(
    report: Callable[[str], object],
    kernel: Path | None = None,
    more_modules: tuple[str, ...] = (),
    more_files: Mapping[str, Path] = {},
) -> Path:
    """Gives a folder with `kernel` and `initramfs`, which is built once and then cached."""
    recipe = _INIT + repr((kernel, _MODULES, more_modules, more_files)).encode()
    folder = cache_dir() / f"guest-{hashlib.sha256(recipe).hexdigest()[:12]}"
    if folder.exists():
        return folder
    with draft_dir(cache_dir()) as work, draft_dir(cache_dir()) as result:
        kernel, modules, busybox = _from_host(kernel) if kernel else _from_apt(work, report)
        root = work / "root"
        for name, source in {"bin/busybox": busybox, **more_files}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, root / name)
        (root / "init").write_bytes(_INIT)
        (root / "init").chmod(0o755)
        _copy_modules(modules, (*_MODULES, *more_modules), root / "modules")
        names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        archive = _run(
            busybox, "cpio", "-o", "-H", "newc", "-R", "0:0", cwd=root, feed=names + "\n"
        )
        (result / "initramfs").write_bytes(archive)
        shutil.copyfile(kernel, result / "kernel")
        try:
            publish_dir(result, folder)
        except OSError:
            if not folder.exists():  # else another process has built it meanwhile
                raise
    return folder


def _from_apt(work: Path, report: Callable[[str], object]) -> tuple[Path, Path, Path]:
    """Downloads, which needs no root, and no readable /boot."""
    if not shutil.which("apt-get"):
        raise Fatal("without apt there is no kernel for the guest: give --kernel /boot/vmlinuz-…")
    architecture = _run("dpkg", "--print-architecture").decode().strip()
    # Debian's, then Ubuntu's, which keeps the modules in a package apart.
    depends = _run(
        "apt-cache", "depends", f"linux-image-cloud-{architecture}", "linux-image-virtual"
    )
    image = re.search(r"Depends: linux-image-(\d\S+)", depends.decode())
    if not image:
        raise Fatal("apt knows no kernel for the guest: run `apt-get update`, or give --kernel")
    parts = re.findall(
        r"Depends: (linux-(?:modules|binary)-\d\S+)",
        _run("apt-cache", "depends", f"linux-image-{image[1]}").decode(),
    )
    packages = [f"linux-image-{image[1]}", *parts, "busybox-static"]
    report(f"downloading {', '.join(packages)} for the guest")
    _run("apt-get", "download", *packages, cwd=work)
    for package in work.glob("*.deb"):
        _run("dpkg-deb", "--extract", package, work / "packages")

    def only(pattern: str) -> Path:
        return next(work.glob(f"packages/**/{pattern}"))

    return only("vmlinuz*"), only(f"modules/{image[1]}"), only("bin/busybox")


def _from_host(kernel: Path) -> tuple[Path, Path, Path]:
    kernel = kernel.resolve(strict=True)
    version = kernel.name.removeprefix("vmlinuz").lstrip("-") or kernel.parent.name
    modules = Path("/lib/modules", version)
    if not modules.is_dir():
        raise Fatal(f"--kernel {kernel}: its modules are not in {modules}")
    busybox = shutil.which("busybox")
    if not busybox:
        raise Fatal("the guest needs a statically linked busybox on PATH")
    return kernel, modules, Path(busybox)


def _copy_modules(tree: Path, wanted: tuple[str, ...], into: Path) -> None:
    """Numbered in the order to load them in. One that is not in the tree is built in."""
    files = {path.name.split(".")[0].replace("-", "_"): path for path in tree.rglob("*.ko*")}
    into.mkdir()

    def copy(name: str) -> None:
        if path := files.pop(name.replace("-", "_"), None):
            content = _run(_UNPACKERS[path.suffix], path)
            depends = re.search(rb"\0depends=([-\w,]*)\0", content)
            for other in depends[1].decode().split(",") if depends else ():
                copy(other)
            (into / f"{len(list(into.iterdir())):02}-{name}.ko").write_bytes(content)

    for name in wanted:
        copy(name)


def _run(*command: str | Path, cwd: Path | None = None, feed: str = "") -> bytes:
    done = subprocess.run(
        command, cwd=cwd, input=feed.encode(), capture_output=True, env=os.environ | {"LC_ALL": "C"}
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Fatal(f"the guest can't be built, as {command[0]} failed: {cause}")
    return done.stdout
