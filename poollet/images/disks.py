"""Looks into a raw or qcow2 disk: whether it is whole, and how it boots. Every call blocks."""

import contextlib
import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from poollet.images.converting.confinement import confined
from poollet.images.converting.formats import BadImage, Format, qcow2_tables
from poollet.images.converting.partitions import HEAD, boots_only_by_bios, least_size
from poollet.images.qemu_img import qemu_img_blocking

_CUT_SHORT = "its disk is cut short"
ONLY_LEAKS = 3  # what `qemu-img check` ends with if space is wasted, and no data harmed
_EXTENT = re.compile(rb'"length": (\d+).*"data": true.*"offset": (\d+)')


def needs_bios(disk: Path, disk_format: Format) -> bool:
    return boots_only_by_bios(functools.partial(_read, disk, disk_format))


def require_whole(disk: Path, disk_format: Format) -> None:
    """What a file lacks at its end reads as zeros, so nothing else would tell."""
    if disk_format == "qcow2":
        try:
            with qemu_img_on(disk, "qcow2", "check", "-q", harmless=ONLY_LEAKS):
                pass
        except BadImage as error:
            raise BadImage(f"{_CUT_SHORT} or damaged: {error}") from None
        first, others = qcow2_tables(disk)  # that check lets a last cluster be short
        _require_size(disk, max(each.stop for each in (first, *others)))
        require_all_extents(disk, "qcow2")
    elif (needed := least_size(_read(disk, "raw", 0, HEAD))) > (size := disk.stat().st_size):
        raise BadImage(f"{_CUT_SHORT}: it has {size} bytes, and its partitions need {needed}")


def require_all_extents(disk: Path, driver: str) -> None:
    """For a format that has a table of where its data lies in the file."""
    with qemu_img_on(disk, driver, "map", "--output=json") as child:
        assert child.stdout
        extents = filter(None, map(_EXTENT.search, child.stdout))
        needed = max((int(each[1]) + int(each[2]) for each in extents), default=0)
    _require_size(disk, needed)


def _require_size(disk: Path, needed: int) -> None:
    if needed > (size := disk.stat().st_size):
        raise BadImage(f"{_CUT_SHORT}: it has {size} bytes, and refers to {needed}")


@contextlib.contextmanager
def qemu_img_on(
    disk: Path, driver: str, *arguments: str, target: int | None = None, harmless: int = 0
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs it confined. It opens the files anew, as another user: their folder keeps others out."""
    disk.chmod(0o444)
    with disk.open("rb") as source:
        handed = [source.fileno()]
        options = f"driver={driver},file.filename=/proc/self/fd/{source.fileno()}"
        if driver == "vpc":  # by its geometry, as is usual for unknown makers, the end is lost
            options += ",force_size_calc=current_size"
        command = ["qemu-img", *arguments, "--image-opts", options]
        if target is not None:
            handed.append(target)
            command.append(f"/proc/self/fd/{target}")
        with confined(command, pass_fds=handed, harmless=harmless) as child:
            yield child


def _read(disk: Path, disk_format: Format, offset: int, length: int) -> bytes:
    """As a guest would."""
    if disk_format == "raw":
        with disk.open("rb") as file:
            return os.pread(file.fileno(), length, offset)
    skipped, within = divmod(offset, HEAD)
    end = -(-(offset + length) // HEAD)  # qemu-img counts what it skips too
    blocks = f"bs={HEAD}", f"skip={skipped}", f"count={end}"
    with tempfile.NamedTemporaryFile() as copy:
        qemu_img_blocking("dd", "-f", "qcow2", *blocks, f"if={disk}", f"of={copy.name}")
        return copy.read()[within : within + length]
