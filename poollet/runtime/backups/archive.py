"""A tenant's backups in a restic repository. Tags and field names are the stored format.

A backup is several of restic's snapshots: its files, each Ceph disk, and last a manifest that
names the others. So one without a manifest, or without a part, is unfinished. Several hosts may
store the same one, as when its Machine migrates, so each part names its uploader.
"""

import datetime
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from iri.service import Refused
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Lasting
from poollet.restic.repository import Listing, Repository, Stored
from poollet.runtime.model.layers import Layers
from poollet.runtime.model.validation import quoted, require

FORMAT = 2  # from 2 on, a disk in Ceph may have layers
MANIFEST = "backup.json"

_LONGEST_UPLOAD = datetime.timedelta(days=7)


class Chain(msgspec.Struct):
    """The files of one disk in a backup, on which the next backup can build."""

    source: str  # a local disk's folder, or the name of an image in Ceph
    layers: Layers
    files: dict[str, tuple[int, int]]  # each one's size and mtime, as restic has them


class Manifest(msgspec.Struct, kw_only=True):
    """What a backup holds. It is written last, so a backup that has one is whole."""

    format: int = FORMAT
    machine_id: str
    machine_name: str
    macs: dict[str, str] = {}  # those that do not follow from the ID
    smbios_uuid: str = ""
    files: str  # the ID of that part
    ceph_disks: dict[str, str] = {}  # by a volume's name, the ID of its part
    chains: dict[str, Chain] = {}  # by a volume's name
    bytes_total: int = 0
    description: msgspec.Raw  # the agent's, as JSON


class Retention(NamedTuple):
    """It goes by the VM, since a new Machine of the same name must not push the old one's out."""

    machine_id: str
    uploader: str
    series: str = ""
    keep: int = 0


class Archive:
    """Lists, reads and deletes them."""

    def __init__(self, repository: Repository, namespace: str) -> None:
        require(namespace and "," not in namespace, f"{quoted(namespace)} is no namespace")
        self.repository = repository
        self.tags = "poollet", f"namespace={namespace}"

    async def parts(self) -> Listing:
        return await self.repository.listing(*self.tags)

    async def backups(self) -> extension.Backups:
        parts, gap = await self.parts()
        backups = [
            extension.Backup(
                id=each.value("id"),
                name=each.value("name"),
                machine_name=each.value("machine"),
                machine_id=each.value("vm"),
                taken_at=int(each.time.timestamp() * 1e6),
                consistency=each.value("consistency"),
            )
            for each in finished(parts)
        ]
        return extension.Backups(backups=backups, gap=gap)

    async def manifest(self, backup_id: str) -> Manifest:
        parts, gap = await self.parts()
        for each in finished(parts):
            if each.value("id") == backup_id:
                return await self.read(each)
        raise Refused(gap or "the target has no such backup")

    async def read(self, manifest: Stored) -> Manifest:
        return _decoded(await self.repository.read(manifest.id, f"/{MANIFEST}"))

    async def delete(self, backup_id: str) -> None:
        listing = await self.parts()
        own = [each.id for each in listing.stored if each.value("id") == backup_id]
        if own:
            await self.repository.forget(own)
        else:
            listing.complete()

    async def forget_outdated(self, parts: Listing, retention: Retention) -> bool:
        """Gives whether anything was dropped. None of that uploader's work may be under way."""
        now = datetime.datetime.now(datetime.UTC)
        unwanted = outdated(parts.complete(), retention, now)
        if unwanted:
            await self.repository.forget([each.id for each in unwanted])
        return bool(unwanted)


def outdated(parts: Sequence[Stored], retention: Retention, now: datetime.datetime) -> list[Stored]:
    """All but the series' newest backups, and the parts of unfinished ones that nobody works on."""
    machine_id, uploader, series, keep = retention
    own = [each for each in parts if each.value("vm") == machine_id]
    in_series = [each for each in finished(own) if each.value("series") == series]
    expired = {each.value("id") for each in in_series[:-keep]} if keep else set()
    manifests = [each for each in parts if each.value("part") == "manifest"]

    def is_outdated(part: Stored) -> bool:
        if part.value("id") in expired:
            return True
        is_given_up = part in own and part.value("uploader") == uploader
        is_abandoned = now - part.time > _LONGEST_UPLOAD
        return (is_given_up or is_abandoned) and not _is_part_of(part, manifests)

    return list(filter(is_outdated, parts))


def finished(parts: Sequence[Stored]) -> list[Stored]:
    """The manifests of whole backups, with the oldest first."""

    def is_there(short_id: str) -> bool:
        return any(each.id.startswith(short_id) for each in parts)

    manifests = [each for each in parts if each.value("part") == "manifest"]
    whole = {
        each.value("id"): each for each in manifests if all(map(is_there, each.values("needs")))
    }
    return sorted(whole.values(), key=lambda each: each.time)


def _is_part_of(part: Stored, manifests: Iterable[Stored]) -> bool:
    return any(part.id.startswith((each.id, *each.values("needs"))) for each in manifests)


def _decoded(data: bytes) -> Manifest:
    if msgspec.json.decode(data)["format"] > FORMAT:
        raise Lasting("the backup is from a newer poollet: upgrade this one")
    return msgspec.json.decode(data, type=Manifest)
