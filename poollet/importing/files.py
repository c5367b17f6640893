"""Finds the files that a VM's description names, wherever they were copied to. It blocks."""

import contextlib
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from poollet.base.errors import Fatal
from poollet.base.text import nearest
from poollet.images.converting.formats import QCOW2_MAGIC, wrapping_of
from poollet.importing.source import SourceFile

LEFT_OUT = "none"


class Finder:
    """`given` are the user's own answers, by the label that the description has for each."""

    def __init__(self, folder: Path, given: Mapping[str, str]) -> None:
        self._folder = folder
        self._given = given
        self._asked: list[str] = []
        self._found: dict[Path, str] = {}
        self.losses: list[str] = []

    def find(
        self, label: str, path: Path | None, described: str, *copies: str, is_disk: bool = False
    ) -> SourceFile | None:
        """Where it was, or beside the description. None for one that the user leaves out.

        `described` is the format that the description gives it, if any.
        """
        self._asked.append(label)
        if self._given.get(label) == LEFT_OUT:
            self.losses.append(f"{'disk' if is_disk else 'its'} {label}, as you have left it out")
            return None
        if label in self._given:
            places = [Path(self._given[label]).expanduser()]
        else:
            names = [path.name, *copies] if path else copies
            places = [self._folder / each for each in ([path] if path else []) + [*names]]
        present = [each for each in places if each.is_file() or each.is_block_device()]
        if not present:
            where = f"is not at {places[0]}" if places else "is no file or block device"
            raise Fatal(
                f"{label} {where}: copy it to {self._folder}, or give --disk {label}=FILE, "
                f"or --disk {label}={LEFT_OUT} to do without it"
            )
        found = present[0]
        for namesake in (each for each in present if not each.samefile(found)):
            raise Fatal(f"{label} may be {found} or {namesake}: give --disk {label}=FILE")
        if (other := self._found.setdefault(found.resolve(), label)) != label:
            raise Fatal(f"{other} and {label} would both be {found}: give --disk {label}=FILE")
        is_as_described = path and found.name == path.name and label not in self._given
        kind = described if is_as_described and described else _format_of(found, described)
        if kind == "raw" and found != path:
            _require_raw(found)
        return SourceFile(path=found.absolute(), format=kind)

    def is_given(self, label: str) -> bool:
        return label in self._given

    def in_proxmox(self, volume: str) -> Path | None:
        """Only a host that has Proxmox's storage can tell."""
        if shutil.which("pvesm") and not volume.startswith("-"):
            with contextlib.suppress(subprocess.CalledProcessError):
                return Path(subprocess.check_output(["pvesm", "path", volume], text=True).strip())
        return None

    def require_none_given(self) -> None:
        if self._given:
            raise Fatal("--disk is not for an appliance, which brings its own")

    def require_all_used(self) -> None:
        for label in self._given.keys() - self._asked:
            raise Fatal(f"--disk {label}: it has no such disk{nearest(label, self._asked)}")


def _format_of(copy: Path, described: str) -> str:
    """Never by its content: a guest can write any header into a raw disk."""
    if copy.suffix in (".qcow2", ".vmdk", ".raw"):
        return copy.suffix[1:]
    return "raw" if copy.is_block_device() else described or "raw"


def _require_raw(copy: Path) -> None:
    with copy.open("rb") as file:
        head = file.read(512)
    if kind := "qcow2" if head.startswith(QCOW2_MAGIC) else wrapping_of(head):
        raise Fatal(
            f"{copy} would be read as a raw disk, and starts like {kind}: unpack it, "
            "or have its name end in .qcow2 or .vmdk if it is one"
        )
