"""Copies a source's disk into a sparse raw file, in one pass. Every call blocks."""

import contextlib
import functools
import hashlib
import json
import os
import re
import stat
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from poollet.base.errors import Fatal
from poollet.base.tasks import start_thread
from poollet.images.cancellation import Cancellation
from poollet.images.converting.confinement import confined
from poollet.images.converting.conversion import convert, is_one_vmdk
from poollet.images.converting.formats import BadImage, inspect, wrapping_of
from poollet.images.converting.partitions import HEAD, least_size
from poollet.images.disks import ONLY_LEAKS, qemu_img_on, require_whole
from poollet.images.fetching.local_file import require_no_guest
from poollet.images.fetching.saving import CHUNK, Progress, require_space, save
from poollet.importing.source import Extent, SourceFile

_OWN_EXTENT = re.compile(rb'"length": (\d+), "depth": 0.*"data": true.*"offset": (\d+)')
_WRITTEN_BETWEEN_LOOKS = 128 << 20  # at most
_LOOK_EVERY = 0.02  # seconds
_PERCENT = re.compile(rb"\((\d+)\.\d+/100%\)")
_QemuImg = Callable[..., contextlib.AbstractContextManager[subprocess.Popen[bytes]]]


def size_of(file: SourceFile) -> int:
    """As the guest sees it; 0 for one that must be unpacked to tell. It refuses one in use."""
    with file.path.open("rb") as opened:
        require_no_guest(opened.fileno(), file.path)
    if _must_be_unpacked(file):
        return 0
    return int(_info(file)["virtual-size"])


def copy_disk(
    file: SourceFile, target: Path, progress: Progress, cancellation: Cancellation
) -> None:
    before = file.path.stat()
    checking = start_thread(lambda: _require_checksums(file, cancellation))
    try:
        if _must_be_unpacked(file):
            _unpack(file, target, progress, cancellation)
        else:
            _require_whole(file)
            _convert(functools.partial(_qemu_img, file), target, progress, cancellation)
    except BadImage as error:
        raise Fatal(f"{file.path}: {error}") from None
    if file.path.stat().st_mtime_ns != before.st_mtime_ns:
        raise Fatal(f"{file.path} changed while it was read: stop what writes to it")
    checking.result()


def _must_be_unpacked(file: SourceFile) -> bool:
    """Of an appliance's disks, only a plain VMDK that any user may read is read where it lies."""
    if len(file.extents) != 1:
        return bool(file.extents)
    head = next(_chunks(file.path, file.extents[0]), b"")
    is_readable = file.path.stat().st_mode & stat.S_IROTH
    return not (is_readable and wrapping_of(head) == "vmdk" and is_one_vmdk(head))


def _unpack(file: SourceFile, target: Path, progress: Progress, cancellation: Cancellation) -> None:
    def chunks() -> Iterator[bytes]:
        for chunk in (each for extent in file.extents for each in _chunks(file.path, extent)):
            cancellation.check()
            yield chunk

    packed = target.with_name("packed")
    save(chunks(), packed, size=0)
    convert(packed, progress, cancellation)
    disk_format = inspect(packed).format
    require_whole(packed, disk_format)
    if disk_format == "raw":
        packed.rename(target)
    else:
        confined_qemu_img = functools.partial(qemu_img_on, packed, disk_format)
        _convert(confined_qemu_img, target, progress, cancellation)
        packed.unlink()


def _chunks(path: Path, extent: Extent) -> Iterator[bytes]:
    with path.open("rb") as file:
        for done in range(0, extent.size, CHUNK):
            yield os.pread(file.fileno(), min(CHUNK, extent.size - done), extent.offset + done)


def _require_checksums(file: SourceFile, cancellation: Cancellation) -> None:
    for extent, (algorithm, expected) in zip(file.extents, file.checksums, strict=False):
        digest = hashlib.new(algorithm)
        for chunk in _chunks(file.path, extent):
            cancellation.check()
            digest.update(chunk)
        if digest.hexdigest() != expected:
            raise Fatal(f"{file.path}: a disk does not match the checksum in its .mf file")


def _info(file: SourceFile) -> Any:
    with _qemu_img(file, "info", "--output=json") as child:
        assert child.stdout
        output = child.stdout.read()
    return json.loads(output)


def _require_whole(file: SourceFile) -> None:
    """What a half-copied file lacks would read as zeros. So too for each file that it names."""
    if file.format == "raw":
        with file.path.open("rb") as opened:
            return _require_size(file, least_size(opened.read(HEAD)))
    info = {} if file.extents else _info(file)
    details = info.get("format-specific", {}).get("data", {})
    if backing := info.get("full-backing-filename"):
        kind = info.get("backing-filename-format") or file.format
        _require_whole(SourceFile(path=Path(backing), format=kind))
    parts = [each for each in details.get("extents", ()) if each["filename"] != info["filename"]]
    for flat in (each for each in parts if each["format"] in ("FLAT", "VMFS")):
        _require_size(SourceFile(path=Path(flat["filename"])), flat["virtual-size"])
    if file.format == "qcow2" or parts:
        with _qemu_img(file, "check", "-q", harmless=ONLY_LEAKS):
            pass
    if parts or "data-file" in details:  # the map's offsets are in those
        return None
    with _qemu_img(file, "map", "--output=json") as child:
        assert child.stdout
        extents = filter(None, map(_OWN_EXTENT.search, child.stdout))
        needed = max((int(each[1]) + int(each[2]) for each in extents), default=0)
    return _require_size(file, needed)


def _require_size(file: SourceFile, needed: int) -> None:
    with file.path.open("rb") as opened:
        size = file.extents[0].size if file.extents else opened.seek(0, os.SEEK_END)
    if needed > size:
        raise Fatal(f"{file.path} is cut short: it has {size} bytes, and needs {needed}")


def _convert(
    qemu_img: _QemuImg, target: Path, progress: Progress, cancellation: Cancellation
) -> None:
    target.touch()
    target.chmod(0o666)  # for qemu-img's user
    with (
        target.open("r+b") as output,
        qemu_img("convert", "-p", "-O", "raw", target=output.fileno()) as child,
    ):
        assert child.stdout
        os.set_blocking(child.stdout.fileno(), False)
        while child.poll() is None:
            cancellation.check()
            require_space(target.parent, for_bytes=_WRITTEN_BETWEEN_LOOKS)
            for percent in _PERCENT.findall(child.stdout.read() or b"")[-1:]:
                progress("copying", int(percent), 100)
                # The disk works meanwhile, and the host's cache is spared.
                os.posix_fadvise(output.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            time.sleep(_LOOK_EVERY)
    target.chmod(0o600)


@contextlib.contextmanager
def _qemu_img(
    file: SourceFile, *arguments: str, target: int | None = None, harmless: int = 0
) -> Iterator[subprocess.Popen[bytes]]:
    """It takes QEMU's lock, so the source's VM can't start meanwhile."""
    handed = [] if target is None else [target]
    outputs = [f"/proc/self/fd/{each}" for each in handed]
    with file.path.open("rb") as source:
        if file.extents:
            ((offset, size),) = file.extents
            whole = {"driver": "file", "filename": f"/proc/self/fd/{source.fileno()}"}
            part = {"driver": "raw", "offset": offset, "size": size - size % 512, "file": whole}
            node = {"driver": "vmdk", "file": part}
            name = f"json:{json.dumps(node)}"
            handed.append(source.fileno())
        else:
            arguments += ("-f", file.format)
            name = str(file.path.absolute())
        command = ["qemu-img", *arguments, name, *outputs]
        try:
            with confined(
                command, pass_fds=handed, harmless=harmless, is_trusted=not file.extents
            ) as child:
                yield child
        except BadImage as error:
            raise Fatal(f"{file.path}: {error}") from None
