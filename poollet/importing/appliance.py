"""The files of an OVA, or those beside an OVF. They are read where they lie. It blocks."""

import hashlib
import os
import tarfile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from poollet.base.errors import Fatal
from poollet.images.converting.ova import digests_in
from poollet.importing.source import Extent, SourceFile

LARGEST_DESCRIPTION = 4 << 20
_MOST_FILES = 10_000


class Appliance:
    """Its descriptor and its disks. No name in it can lead to another file of the host."""

    def __init__(self, path: Path, *, is_archive: bool) -> None:
        self._path = path
        self._members = _members_of(path) if is_archive else None
        described = (each for each in self._members or () if each.lower().endswith(".ovf"))
        self._name = next(described, "") if is_archive else path.name
        if not self._name:
            raise Fatal("it is an archive without an .ovf: for a bare disk, use `image import`")
        manifest = self._name.rpartition(".")[0] + ".mf"
        self._digests = digests_in(self._read(manifest)) if self._locate(manifest) else {}

    def descriptor(self) -> bytes:
        data = self._read(self._name)
        algorithm, expected = self._digests.get(self._name, ("", ""))
        if self._members and algorithm and hashlib.new(algorithm, data).hexdigest() != expected:
            raise Fatal(f"its {self._name!r} does not match the checksum in its .mf file")
        return data

    def file(self, href: str) -> SourceFile:
        """OVF lets a file be cut into numbered parts."""
        name = PurePosixPath(href).name
        name = name if self._locate(name) or self._locate(f"{name}.{0:09}") else unquote(name)
        parts = [name] if self._locate(name) else []
        while name not in parts and self._members and self._locate(f"{name}.{len(parts):09}"):
            parts.append(f"{name}.{len(parts):09}")
        if not parts or f"{name}.{len(parts):09}" in self._digests:
            raise Fatal(f"it lacks {name[:255]!r}, or a part of it")
        places = list(filter(None, map(self._locate, parts)))
        checksums = [self._digests[each] for each in parts if each in self._digests]
        return SourceFile(
            path=places[0][0],
            extents=[extent for _, extent in places],
            checksums=checksums if len(checksums) == len(parts) else [],
        )

    def _locate(self, name: str) -> tuple[Path, Extent] | None:
        if self._members is not None:
            return (self._path, self._members[name]) if name in self._members else None
        beside = self._path.parent / name
        is_there = "/" not in name and os.path.isfile(beside)
        if is_there and (beside == self._path or not beside.is_symlink()):
            return beside, Extent(0, beside.stat().st_size)
        return None

    def _read(self, name: str) -> bytes:
        place = self._locate(name)
        assert place
        path, (offset, size) = place
        if size > LARGEST_DESCRIPTION:
            raise Fatal(f"its {name[:255]!r} is over 4 MiB")
        with path.open("rb") as file:
            return os.pread(file.fileno(), size, offset)


def _members_of(path: Path) -> dict[str, Extent]:
    members: dict[str, Extent] = {}
    try:
        with tarfile.open(path, "r:") as archive:
            for number, each in enumerate(archive):
                name = PurePosixPath(each.name).name
                if number > _MOST_FILES or each.issparse():
                    raise Fatal("it has sparse files or over 10,000: unpack it, and give its .ovf")
                if each.isreg() and not name.startswith("."):
                    members[name] = Extent(each.offset_data, each.size)
    except tarfile.TarError as error:
        raise Fatal(f"it is a damaged archive ({error})") from None
    return members
