"""The host's images: one folder for each, which appears whole.

A disk hard-links the files that it rests on, so nothing done here can take them from it. That is
also why the daemon and `poollet image` can share the cache without a lock.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from iri.images import ImageName, Reference, Url, is_imported, parse_image, shown
from poollet.base.errors import Lasting, Transient
from poollet.base.files import (
    discard_dir,
    draft_dir,
    draft_dir_in_thread,
    make_dir,
    publish_dir,
    write_file,
)
from poollet.base.text import quantity
from poollet.images.cancellation import Cancellation
from poollet.images.converting.conversion import convert
from poollet.images.converting.formats import DISK, INITRAMFS, KERNEL, BadImage, Format, inspect
from poollet.images.disks import needs_bios, require_whole
from poollet.images.fetching.cluster import FACTS_HEADER, digest_in_cluster, from_another_host
from poollet.images.fetching.local_file import data_in
from poollet.images.fetching.saving import Progress, save_sparse, silently
from poollet.images.fetching.sources import how_to_share, require_allowed_source
from poollet.images.options import ImageOptions
from poollet.images.transfer import unpack

_FACTS = "image.json"
_OWNER = "tenant"  # a file with that namespace's name, in an image that is its own
_TIME_TO_BE_USED = 20.0  # seconds
_MAX_COMMAND_LINE = 4096


class Image(msgspec.Struct, frozen=True):
    """Field names are the stored format."""

    digest: str
    files: tuple[str, ...]
    format: Format | None = None  # None for an image that is only a kernel
    size: int = 0
    command_line: str = ""

    @property
    def disk_file(self) -> str:
        return f"base.{self.format}"  # AppArmor's helper reads only files with such endings


class _Name(msgspec.Struct):
    name: str
    digest: str


class Entry(msgspec.Struct, rename="camel"):
    """One image, as `poollet image list` shows it."""

    names: list[str]
    digest: str
    boot: str
    bytes_used: int
    disks: int
    tenant: str = ""


class ImageCache:
    """Finds, pulls, imports and removes them.

    For a `tenant`, it has only what that one has pulled itself: from public addresses, without the
    host's logins, and within `limit` bytes.
    """

    def __init__(self, options: ImageOptions, tenant: str = "", limit: int | None = None) -> None:
        self._root = options.state_dir / "images"
        self._own = self._root / "tenants" / tenant if tenant else self._root  # names and drafts
        self.tenant = tenant
        self.limit = limit
        self.options = options

    def folder(self, digest: str) -> Path:
        return self._root / digest.replace(":", "-")

    def find(self, reference: ImageName) -> Image | None:
        with contextlib.suppress(FileNotFoundError):
            named = msgspec.json.decode(self._name_file(reference).read_bytes(), type=_Name)
            return self._load(named.digest)
        return None

    def find_current(self, reference: ImageName) -> Image | None:
        """Not one that was imported anew on another host."""
        image = self.find(reference)
        if not image or not is_imported(reference):
            return image
        if (digest := digest_in_cluster(self.options, reference)) in ("", image.digest):
            return image
        return self._load(digest) if self.folder(digest).exists() else None

    def pull(
        self,
        reference: ImageName,
        progress: Progress = silently,
        cancellation: Cancellation | None = None,
    ) -> Image:
        """Asks the registry what the name means today, and downloads that unless it is here.

        A URL is downloaded again.
        """
        require_allowed_source(reference, self.options, self.tenant)
        cancellation = cancellation or Cancellation()
        if isinstance(reference, Url):
            return self._download(reference, progress, cancellation)
        if not reference.registry:
            return self._copy_from_another_host(reference, progress, cancellation)
        return self._pull(reference, progress, cancellation)

    def add(
        self,
        reference: ImageName,
        files: Mapping[str, Path],
        command_line: str = "",
        progress: Progress = silently,
    ) -> Image:
        """Imports a disk, a kernel with its initramfs, or both."""

        def chunks(name: str, path: Path, size: int) -> Iterator[tuple[int, bytes]]:
            for offset, chunk in data_in(path):
                progress(name, offset + len(chunk), size)
                yield offset, chunk

        def fill(draft: Path) -> None:
            for name, path in files.items():
                size = path.stat().st_size
                save_sparse(chunks(name, path, size), draft / name, size)

        return self.add_filled(reference, fill, command_line, progress)

    def add_filled(
        self,
        reference: ImageName,
        fill: Callable[[Path], None],
        command_line: str = "",
        progress: Progress = silently,
    ) -> Image:
        """The same, with the files that `fill` puts in a folder."""
        with draft_dir(self._root) as draft:
            fill(draft)
            if not {each.name for each in draft.iterdir()} <= {DISK, KERNEL, INITRAMFS}:
                raise BadImage("it has other files than a disk, a kernel and an initramfs")
            if (draft / DISK).exists():
                convert(draft / DISK, progress, Cancellation())
            image = _examined(draft, "", command_line)
            image = replace(image, digest=content_digest(draft, image))
            self.keep(draft, image)
        return self.name(reference, image.digest)

    def has(self, image: Image) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return self._load(image.digest) == image
        return False

    def draft(self) -> contextlib.AbstractAsyncContextManager[Path]:
        """A folder for the files of an image from another host."""
        return draft_dir_in_thread(self._own)

    def own_digest(self, digest: str) -> str:
        """A tenant gets no other's image by knowing its digest."""
        if not self.tenant:
            return digest
        return "sha256:" + hashlib.sha256(f"\0tenant\0{self.tenant}\0{digest}".encode()).hexdigest()

    def require_within_limit(self) -> None:
        if self.limit is not None and _bytes_under(self._own) > self.limit:
            raise Lasting(
                f"it takes more than the {quantity(self.limit)} of disk that the namespace's quota "
                f"has left. It takes none if {how_to_share(self.tenant)}"
            )

    def tenants(self) -> set[str]:
        """Those that have images of their own."""
        return {tenant for tenant, _ in self._tenants_images()}

    def drop_unused(self, besides: Iterable[ImageName]) -> int:
        """Of a tenant's, which has no command for that. Gives the bytes that are left."""
        spared = {self.folder(image.digest) for image in map(self.find, besides) if image}
        size = 0
        for folder in [folder for owner, folder in self._tenants_images() if owner == self.tenant]:
            is_new = abs(time.time() - folder.stat().st_mtime) < _TIME_TO_BE_USED
            if is_new or folder in spared or any(f.stat().st_nlink > 1 for f in folder.iterdir()):
                size += _bytes_under(folder)
            else:
                discard_dir(folder)
        self._forget_missing()
        return size

    def keep(self, draft: Path, image: Image) -> None:
        """Publishes a draft that has the image's files."""
        for file in draft.iterdir():
            # libvirt hands a file back to root when any one of the guests that share it stops.
            file.chmod(0o444)
        write_file(draft / _FACTS, msgspec.json.encode(image))
        if self.tenant:
            write_file(draft / _OWNER, self.tenant.encode())
        try:
            publish_dir(draft, self.folder(image.digest))
        except OSError:
            if not self.folder(image.digest).exists():  # else another pull was quicker
                raise

    def entries(self) -> list[Entry]:
        names = [name for _, name in self._names()]
        owners = {folder: tenant for tenant, folder in self._tenants_images()}
        entries = []
        for folder in sorted(self._root.glob("sha256-*")):
            image = self._load(folder.name.replace("-", ":"))
            stats = [(folder / file).stat() for file in image.files]
            entries.append(
                Entry(
                    sorted(shown(each.name) for each in names if each.digest == image.digest),
                    image.digest,
                    self._boot_of(image),
                    sum(stat.st_blocks * 512 for stat in stats),
                    max(stat.st_nlink for stat in stats) - 1,
                    owners.get(folder, ""),
                )
            )
        return entries

    def prune(self, *, imported_too: bool = False) -> list[Entry]:
        """Drops what no disk rests on. An imported image can't be pulled again, so it is spared."""

        def is_spared(entry: Entry) -> bool:
            imported = any(is_imported(parse_image(name)) for name in entry.names)
            return bool(entry.disks) or (imported and not imported_too)

        unused = [entry for entry in self.entries() if not is_spared(entry)]
        for entry in unused:
            discard_dir(self.folder(entry.digest))
        self._forget_missing()
        return unused

    def names(self) -> list[str]:
        names = []
        for path in self._root.glob("names/*.json"):
            with contextlib.suppress(OSError, msgspec.DecodeError):  # it must not hide the others
                names.append(msgspec.json.decode(path.read_bytes(), type=_Name).name)
        return sorted(names)

    def imported_names(self) -> list[str]:
        return [name for name in self.names() if is_imported(parse_image(name))]

    def remove(self, reference: ImageName, image: Image) -> None:
        """Drops the name, and the image with its last name. Disks keep what they rest on."""
        self._name_file(reference).unlink()
        if all(other.digest != image.digest for _, other in self._names()):
            discard_dir(self.folder(image.digest))

    def _forget_missing(self) -> None:
        for path, name in self._names():
            if not self.folder(name.digest).exists():
                path.unlink()

    def _tenants_images(self) -> list[tuple[str, Path]]:
        marks = self._root.glob(f"sha256-*/{_OWNER}")
        return [(mark.read_text(), mark.parent) for mark in marks]

    def _boot_of(self, image: Image) -> str:
        if KERNEL in image.files or not image.format:
            return "kernel"
        disk = self.folder(image.digest) / image.disk_file
        return "BIOS" if needs_bios(disk, image.format) else "UEFI"

    def _pull(self, reference: Reference, progress: Progress, cancellation: Cancellation) -> Image:
        from poollet.images.fetching.download import download
        from poollet.images.fetching.registry import opened

        insecure = self.options.insecure_registry
        with opened(reference, insecure, cancellation, self.tenant) as repository:
            digest, manifest = repository.manifest()
            digest = self.own_digest(digest)
            if not self.folder(digest).exists():
                with draft_dir(self._own) as draft:
                    self._publish(draft, digest, download(repository, manifest, draft, progress))
        return self.name(reference, digest)

    def _download(self, url: Url, progress: Progress, cancellation: Cancellation) -> Image:
        from poollet.images.fetching.web import download_url

        with draft_dir(self._own) as draft:
            digest = self.own_digest(
                download_url(url, draft / DISK, self.options, progress, cancellation, self.tenant)
            )
            if not self.folder(digest).exists():
                convert(draft / DISK, progress, cancellation)
                self._publish(draft, digest, "")
        return self.name(url, digest)

    def _copy_from_another_host(
        self, reference: Reference, progress: Progress, cancellation: Cancellation
    ) -> Image:
        def read(count: int) -> bytes:
            cancellation.check()
            return reply.read(count)

        with from_another_host(self.options, reference) as reply, draft_dir(self._root) as draft:
            try:
                image = msgspec.json.decode(reply.headers[FACTS_HEADER], type=Image)
            except msgspec.DecodeError:
                raise Transient("another host has sent what is no image") from None
            unpack(read, draft, progress)
            files = tuple(sorted(each.name for each in draft.iterdir()))
            if files != image.files or content_digest(draft, image, progress) != image.digest:
                raise Transient("another host has sent other files than were imported")
            self.keep(draft, image)
        return self.name(reference, image.digest)

    def _publish(self, draft: Path, digest: str, command_line: str) -> None:
        image = _examined(draft, digest, command_line)
        self.require_within_limit()
        self.keep(draft, image)

    def _load(self, digest: str) -> Image:
        return msgspec.json.decode((self.folder(digest) / _FACTS).read_bytes(), type=Image)

    def name(self, reference: ImageName, digest: str) -> Image:
        make_dir(self._own / "names")
        write_file(self._name_file(reference), msgspec.json.encode(_Name(str(reference), digest)))
        return self._load(digest)

    def _name_file(self, reference: ImageName) -> Path:
        return self._own / "names" / f"{hashlib.sha256(str(reference).encode()).hexdigest()}.json"

    def _names(self) -> list[tuple[Path, _Name]]:
        paths = self._own.glob("names/*.json")
        return [(path, msgspec.json.decode(path.read_bytes(), type=_Name)) for path in paths]


def _examined(draft: Path, digest: str, command_line: str) -> Image:
    """Checks the files, and names the disk by its format."""
    if len(command_line) > _MAX_COMMAND_LINE or not command_line.strip().isprintable():
        raise BadImage("its kernel command line is not one line of at most 4,096 characters")
    image = Image(digest, (), command_line=command_line.strip())
    if (draft / DISK).exists():
        shape = inspect(draft / DISK)
        require_whole(draft / DISK, shape.format)
        image = replace(image, format=shape.format, size=shape.size)
        (draft / DISK).rename(draft / image.disk_file)
    elif not (draft / KERNEL).exists():
        raise BadImage("it has neither a disk nor a kernel")
    return replace(image, files=tuple(sorted(each.name for each in draft.iterdir())))


def content_digest(folder: Path, image: Image, progress: Progress = silently) -> str:
    """Of the files as they are, which another host can check. A pulled image's is of its source."""
    whole = hashlib.sha256(b"\0content\0" + msgspec.json.encode(replace(image, digest="")))
    for name in image.files:
        size = (folder / name).stat().st_size
        whole.update(f"\0{name}\0{size}\0".encode())
        for offset, chunk in data_in(folder / name):
            progress("checking", offset, size)
            whole.update(offset.to_bytes(8))
            whole.update(chunk)
    return f"sha256:{whole.hexdigest()}"


def _bytes_under(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                size += Path(parent, name).stat().st_blocks * 512
    return size
