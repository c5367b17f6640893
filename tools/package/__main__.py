"""usage: python -m tools.package UV WHEEL RELEASE...

A package has poollet and the pinned Python packages as a virtual environment, which takes Python
and libvirt's bindings from Debian. So any machine builds them for each release.
"""

import platform
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from typer._completion_shared import get_completion_script

_HERE = Path(__file__).parent
_CHECKOUT = _HERE.parent.parent
_PYTHON = {"12": 11, "13": 13}  # each release's minor version
_BY_ARCHITECTURE = {
    "x86_64": ("amd64", "qemu-system-x86, ovmf"),
    "aarch64": ("arm64", "qemu-system-arm, qemu-efi-aarch64"),
}
_COMPLETIONS = {
    "bash": "usr/share/bash-completion/completions/poollet",
    "zsh": "usr/share/zsh/vendor-completions/_poollet",
    "fish": "usr/share/fish/vendor_completions.d/poollet.fish",
}
_COPIES = {
    "systemd/poollet.service": "usr/lib/systemd/system/poollet.service",
    "systemd/poollet-guests.service": "usr/lib/systemd/system/poollet-guests.service",
    "systemd/config.yaml": "usr/share/poollet/config.yaml",
    "tools/package/apt.conf": "usr/share/poollet/apt.conf",
}
# Debian has the first. The second is for a command of virt-firmware's that we do not use.
_WITHOUT_WHEELS = ("libvirt-python", "crypt-r")
_COMMAND = "#!/usr/lib/poollet/bin/python -P\nfrom poollet.cli import main\n\nmain()\n"


def build(uv: str, wheel: Path, release: str, root: Path) -> Path:
    def write(name: str, text: str, mode: int = 0o644) -> None:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(mode)

    minor = _PYTHON[release]
    _install(uv, wheel, minor, root / f"usr/lib/poollet/lib/python3.{minor}/site-packages")
    write("usr/lib/poollet/pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = true\n")
    (root / "usr/lib/poollet/bin").mkdir()
    (root / "usr/lib/poollet/bin/python").symlink_to(f"/usr/bin/python3.{minor}")
    write("usr/bin/poollet", _COMMAND, 0o755)
    for source, name in _COPIES.items():
        write(name, (_CHECKOUT / source).read_text())
    for shell, name in _COMPLETIONS.items():
        how = {"prog_name": "poollet", "complete_var": "_POOLLET_COMPLETE", "shell": shell}
        write(name, get_completion_script(**how) + "\n")
    for name in ("docs", "examples"):
        shutil.copytree(_CHECKOUT / name, root / "usr/share/doc/poollet" / name)
    for name in ("README.md", "CHANGELOG.md"):
        shutil.copy(_CHECKOUT / name, root / "usr/share/doc/poollet")

    architecture, emulator = _BY_ARCHITECTURE[platform.machine()]
    commit = _output("git", "-C", _CHECKOUT, "log", "-1", "--format=%ct.%h")
    control = (
        (_HERE / "control")
        .read_text()
        .format(
            version=f"{version('poollet')}+git{commit}~deb{release}",
            architecture=architecture,
            kibibytes=_output("du", "-sk", root).split()[0],
            python=f"python3 (>= 3.{minor}), python3 (<< 3.{minor + 1})",
            emulator=emulator,
        )
    )
    write("DEBIAN/control", control)
    for script in ("postinst", "prerm", "postrm"):
        write(f"DEBIAN/{script}", (_HERE / script).read_text(), 0o755)
    _output("chmod", "-R", "a+rX,go-w", root)
    folder = wheel.parent / f"debian-{release}"
    folder.mkdir()
    _output("dpkg-deb", "--build", "--root-owner-group", "-Zzstd", root, folder)
    return next(folder.iterdir())


def _install(uv: str, wheel: Path, minor: int, target: Path) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as left_out:
        for name in _WITHOUT_WHEELS:
            print(f"{name}; sys_platform == 'never'", file=left_out, flush=True)
        _output(
            *(uv, "--quiet", "pip", "install", wheel, "--target", target, "--link-mode=copy"),
            f"--python-version=3.{minor}",
            f"--python-platform={platform.machine()}-manylinux_2_36",
            f"--constraint={_CHECKOUT / 'requirements.lock'}",
            f"--override={left_out.name}",
        )
    shutil.rmtree(target / "bin")
    for naming_this_machine in target.glob("*.dist-info/direct_url.json"):
        naming_this_machine.unlink()


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


if __name__ == "__main__":
    for each in sys.argv[3:]:
        with tempfile.TemporaryDirectory() as scratch:
            print(build(sys.argv[1], Path(sys.argv[2]), each, Path(scratch)))
