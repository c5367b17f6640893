"""What Machines may still take on their hosts, though their specs no longer say so.

It is kept in an annotation of the namespace's quotas, which no tenant can write.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping

import msgspec

from iri.keys import HARDWARE_APPLIED
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.quotas import CPU, MEMORY
from poollet.base.text import quantity
from poollet.controller.quotas.usage import OverQuota, Usage, local_disks

MOST_REMOVED_DISKS = 64


class Former(msgspec.Struct, omit_defaults=True):
    """Of one Machine. Field names are the stored format."""

    size: dict[str, int] = {}  # the CPUs and memory that its VM has until its next start
    disks: dict[str, int] = {}  # the size of each that was removed, by a digest of its name

    def size_of(self, machine: Machine) -> Usage:
        return Counter(self.size if _may_keep_its_size(machine) else {})

    def note_class(self, machine: Machine, before: Usage, now: Usage) -> None:
        if not _may_keep_its_size(machine):
            self.size = {}
        elif any(before[resource] > now[resource] for resource in (CPU, MEMORY)):
            larger = before | Counter(self.size)
            self.size = {resource: larger[resource] for resource in (CPU, MEMORY)}

    def check_disks(self, old: Machine, new: Machine) -> None:
        """A host keeps a removed disk for a while, and it returns at the size that it had."""
        before = local_disks(old)
        after = local_disks(new)
        for name in after.keys() - before.keys():
            kept = self.disks.get(_digest(name), 0)
            if (after[name] or 0) < kept:
                raise OverQuota(
                    f'volume "{name}" may return with its data, so it needs its old size of '
                    f"{quantity(kept)}, or another name"
                )
            if not kept and len(self.disks) >= MOST_REMOVED_DISKS:
                raise OverQuota(
                    f"it has had {MOST_REMOVED_DISKS} disks removed: use one's name again"
                )

    def returning(self, old: Machine, new: Machine) -> int:
        """The size of the removed disks that it lists again."""
        added = local_disks(new).keys() - local_disks(old).keys()
        return sum(self.disks.get(_digest(name), 0) for name in added)

    def note_disks(self, old: Machine, new: Machine) -> None:
        before = local_disks(old)
        for name in before.keys() - local_disks(new).keys():
            self.disks[_digest(name)] = before[name] or 0


def encode(by_uid: Mapping[str, Former]) -> str | None:
    kept = {uid: former for uid, former in by_uid.items() if former != Former()}
    return msgspec.json.encode(kept, order="sorted").decode() if kept else None


def decode(text: str) -> dict[str, Former]:
    try:
        return msgspec.json.decode(text, type=dict[str, Former])
    except msgspec.DecodeError:
        return {}


def _may_keep_its_size(machine: Machine) -> bool:
    if not machine.pool:
        return False
    is_current = machine.status.observed_generation >= machine.metadata.generation
    applied = conditions.find(machine.status.conditions, HARDWARE_APPLIED)
    return not is_current or (applied is not None and applied.status != "True")


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:12]
