"""Takes the disk from an OVA, or from any tar file. It blocks: use it from a thread."""

import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote
from xml.etree import ElementTree

from poollet.base.files import as_text
from poollet.images.cancellation import Cancellation
from poollet.images.converting.archives import DAMAGE, Readable, files_in
from poollet.images.converting.formats import BadImage
from poollet.images.fetching.saving import CHUNK, save

_DISK_NAME = re.compile(r"\.(vmdk|vhdx?|vdi|qcow2|raw|img)(\.gz)?$", re.IGNORECASE)
_CHUNK_NUMBER = re.compile(r"\.\d{9}$")  # OVF lets a file be cut into such parts
_DIGEST = re.compile(r"^\s*(SHA1|SHA256|SHA512) *\((.+)\) *= *([0-9a-f]+)\s*$", re.I | re.M)
_LARGEST_DESCRIPTOR = 4 << 20

Chunks = Callable[[Readable], Iterator[bytes]]


def extract_disk(archive: Path, result: Path, chunks: Chunks, cancellation: Cancellation) -> None:
    """It reads the archive twice, since the manifest may come last."""

    def files() -> Iterator[tuple[str, Readable]]:
        with archive.open("rb") as file:
            for path, _, content in files_in(chunks(file), cancellation):
                if not path.name.startswith("."):
                    yield path.name[:255], content

    def data_of_disk() -> Iterator[bytes]:
        for name, content in files():
            algorithm, expected = digests.get(name, ("", ""))
            digest = hashlib.new(algorithm) if algorithm else None
            for chunk in iter(lambda: content.read(CHUNK), b""):  # noqa: B023
                if digest:
                    digest.update(chunk)
                if name in parts:
                    yield chunk
            if digest and digest.hexdigest() != expected:
                raise BadImage(f"its {name!r} does not match the checksum in its .mf file")

    try:
        names = []
        described: dict[str, bytes] = {}
        for name, content in files():
            names.append(name)
            if (suffix := PurePosixPath(name).suffix.lower()) in (".ovf", ".mf"):
                described.setdefault(suffix, content.read(_LARGEST_DESCRIPTOR))
        digests = digests_in(described.get(".mf", b""))
        parts = _parts_of_disk(names, _disks_in(described.get(".ovf", b"")))
        if missing := sorted(filter(_CHUNK_NUMBER.search, digests.keys() - names)):
            raise BadImage(f"it lacks {missing[0][:255]!r}, which its .mf file lists")
        save(data_of_disk(), result, size=0)
    except DAMAGE as error:
        raise BadImage(f"it is a damaged archive ({error})") from None


def digests_in(manifest: bytes) -> dict[str, tuple[str, str]]:
    return {
        PurePosixPath(name).name: (algorithm.lower(), digest.lower())
        for algorithm, name, digest in _DIGEST.findall(as_text(manifest))
    }


def _disks_in(descriptor: bytes) -> list[str]:
    """The names of their files, which need have no ending."""
    try:
        envelope = ElementTree.fromstring(descriptor)
    except (ElementTree.ParseError, LookupError):
        return []

    def attributes_of(tag: str) -> Iterator[dict[str, str]]:
        for element in envelope.iterfind(f".//{{*}}{tag}"):
            yield {key.rpartition("}")[2]: value for key, value in element.items()}

    files = {each.get("id"): each.get("href", "") for each in attributes_of("File")}
    used = (files.get(each["fileRef"]) for each in attributes_of("Disk") if "fileRef" in each)
    return [PurePosixPath(href).name for href in used if href]


def _parts_of_disk(names: list[str], described: list[str]) -> list[str]:
    by_file: dict[str, list[str]] = {}
    for name in names:
        by_file.setdefault(_CHUNK_NUMBER.sub("", name), []).append(name)
    disks = [name if name in by_file else unquote(name) for name in described]
    disks = disks or list(filter(_DISK_NAME.search, by_file))
    if not disks:
        raise BadImage("it is an archive without a disk in it")
    if len(disks) > 1:
        raise BadImage(
            f"it holds the disks {disks[0]!r} and {disks[1]!r}: `poollet import` takes all"
        )
    parts = by_file.get(disks[0], [])
    in_order = [f"{disks[0]}.{number:09}" for number in range(len(parts))]
    if not parts or parts not in (disks, in_order):
        raise BadImage(f"it lacks {disks[0][:255]!r}, or a part of it")
    return parts
