"""A tenant's backups in a restic repository. Tags and field names are the stored format.

A backup is several of restic's snapshots: its files, each Ceph disk, and last a manifest that
names the others. So one without a manifest, or without a part, is unfinished.
"""

import contextlib
import datetime
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from iri.service import Refused, RuntimeFailure
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Lasting, Transient, describe
from poollet.runtime.model.validation import quoted, require
from poollet.runtime.snapshots.restic import Restic, Stored

FORMAT = 1
MANIFEST = "backup.json"

_LONGEST_UPLOAD = datetime.timedelta(days=7)


class Manifest(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    machine_id: str
    machine_name: str
    macs: dict[str, str] = {}  # those that do not follow from the ID
    files: str  # the ID of that part
    ceph_disks: dict[str, str] = {}  # by a volume's name, the ID of its part
    bytes_total: int = 0
    description: msgspec.Raw  # the agent's, as JSON


class Archive:
    def __init__(self, restic: Restic, namespace: str) -> None:
        require(namespace and "," not in namespace, f"{quoted(namespace)} is no namespace")
        self.restic = restic
        self.tags = "poollet", f"namespace={namespace}"

    async def parts(self) -> list[Stored]:
        return await self.restic.stored(*self.tags)

    async def backups(self) -> list[extension.Backup]:
        return [
            extension.Backup(
                id=each.value("id"),
                name=each.value("name"),
                machine_name=each.value("machine"),
                machine_id=each.value("vm"),
                taken_at=int(each.time.timestamp() * 1e6),
                consistency=each.value("consistency"),
            )
            for each in finished(await self.parts())
        ]

    async def manifest(self, backup_id: str) -> Manifest:
        for each in finished(await self.parts()):
            if each.value("id") == backup_id:
                return _decoded(await self.restic.read(each.id, f"/{MANIFEST}"))
        raise Refused("the target has no such backup")

    async def delete(self, backup_id: str) -> None:
        parts = await self.parts()
        own = [each for each in parts if each.value("id") == backup_id]
        await self._forget([*own, *_abandoned(parts)])

    async def tidy(self, machine_id: str, series: str = "", keep: int = 0) -> bool:
        """Drops a VM's unfinished backups, and all but the newest `keep` of that series.

        It goes by the VM, since a new Machine of the same name must not push the old one's out.
        None of the VM's uploads may be under way. Gives whether anything was dropped.
        """
        parts = await self.parts()
        own = [each for each in parts if each.value("vm") == machine_id]
        whole = finished(own)
        outdated = (
            [each for each in whole if each.value("series") == series][:-keep] if keep else []
        )
        kept = [each for each in whole if each not in outdated]
        unwanted = [each for each in own if not _is_part_of(each, kept)]
        return await self._forget([*unwanted, *_abandoned(parts)])

    async def _forget(self, parts: Sequence[Stored]) -> bool:
        if parts:
            await self.restic.forget(sorted({each.id for each in parts}))
        return bool(parts)


def finished(parts: Sequence[Stored]) -> list[Stored]:
    """The manifests of whole backups, with the oldest first."""

    def is_there(short_id: str) -> bool:
        return any(each.id.startswith(short_id) for each in parts)

    manifests = [each for each in parts if each.value("part") == "manifest"]
    whole = {
        each.value("id"): each for each in manifests if all(map(is_there, each.values("needs")))
    }
    return sorted(whole.values(), key=lambda each: each.time)


@contextlib.contextmanager
def as_refusal() -> Iterator[None]:
    """For a call that asks a target. The runtime itself is fine."""
    try:
        yield
    except RuntimeFailure:
        raise
    except Transient as error:
        raise Refused(describe(error)) from None


def _abandoned(parts: Sequence[Stored]) -> list[Stored]:
    """Of uploads that a lost host never finished."""
    long_ago = datetime.datetime.now(datetime.UTC) - _LONGEST_UPLOAD
    with_manifest = {each.value("id") for each in parts if each.value("part") == "manifest"}
    return [
        each for each in parts if each.value("id") not in with_manifest and each.time < long_ago
    ]


def _is_part_of(part: Stored, manifests: Iterable[Stored]) -> bool:
    return any(part.id.startswith((each.id, *each.values("needs"))) for each in manifests)


def _decoded(data: bytes) -> Manifest:
    if msgspec.json.decode(data)["format"] > FORMAT:
        raise Lasting("the backup is from a newer poollet: upgrade this one")
    return msgspec.json.decode(data, type=Manifest)
