"""What an object takes of a quota, and whether a change to it fits. Pure."""

from collections import Counter
from collections.abc import Iterable, Mapping

from poollet.api.compute import Machine, MachineClass
from poollet.api.core import ResourceQuota
from poollet.api.meta import Key
from poollet.api.quantity import whole
from poollet.api.quotas import CPU, LIMITED, MEMORY, STORAGE
from poollet.api.snapshots import MachineSnapshot
from poollet.api.storage import Volume, VolumeSnapshot
from poollet.base.text import quantity

Usage = Counter[str]
_DEFAULT_DISK = 500 << 20
_NOUNS = {CPU: "CPUs", MEMORY: "memory", STORAGE: "disk"}


class OverQuota(Exception):
    """Its text goes to whoever asked for the change."""


def limits_of(quotas: Iterable[ResourceQuota]) -> dict[str, int]:
    """The tightest of each resource."""
    limits: dict[str, int] = {}
    for quota in quotas:
        for name, amount in quota.spec.hard.items():
            if resource := LIMITED.get(name):
                limit = _amount(amount)
                limits[resource] = min(limit, limits.get(resource, limit))
    return limits


def storage_of(
    subject: Volume | MachineSnapshot | VolumeSnapshot | None,
    machines: Mapping[Key, Machine],
    volumes: Mapping[Key, Volume],
) -> int:
    """A snapshot counts as much as its disks, since the guest may overwrite them all."""

    def of_volume(name: str) -> int:
        assert subject
        return storage_of(volumes.get(subject.neighbour(name)), machines, volumes)

    match subject:
        case Volume():
            return _amount(subject.spec.resources.get("storage", 0))
        case VolumeSnapshot() if subject.status.state != "Failed":
            return _amount(subject.status.size or 0) or of_volume(subject.spec.volume_ref.name)
        case MachineSnapshot() if not subject.is_pending:
            return sum(subject.status.disks.values())
        case MachineSnapshot() if machine := machines.get(subject.machine_key):
            remote = sum(of_volume(machine.object_name(entry)) for entry in machine.spec.volumes)
            return usage_of(machine, None)[STORAGE] + remote
    return 0


def usage_of(subject: Machine, machine_class: MachineClass | None) -> Usage:
    capabilities = machine_class.capabilities if machine_class else {}
    return Counter(
        {
            CPU: _amount(capabilities.get("cpu", 0)),
            MEMORY: _amount(capabilities.get("memory", 0)),
            STORAGE: sum(size or 0 for size in local_disks(subject).values()),
        }
    )


def require_fit(
    limits: Mapping[str, int], used: Usage, more: Usage, trash: int = 0, kept: int = 0
) -> None:
    """What takes no more is always let through, even in a namespace that is over its quota."""
    used = used + Counter({STORAGE: trash + kept})
    short = []
    for resource, limit in limits.items():
        left = max(0, limit - used[resource])
        if more[resource] > left:
            needed = f"{_NOUNS[resource]}: {spelled(resource, more[resource])} more needed"
            short.append(f"{needed}, {spelled(resource, left)} of {spelled(resource, limit)} left")
            if resource == STORAGE and trash:
                short[-1] += f", with {quantity(trash)} in the trash for `poollet delete --purge`"
            if resource == STORAGE and kept:
                short[-1] += f", with {quantity(kept)} in its images and detached disks"
    if short:
        raise OverQuota(f"the namespace's quota is too small for that ({'; '.join(short)})")


def require_countable(new: Machine, old: Machine | None, limits: Mapping[str, int]) -> None:
    """A disk must not be larger than it is counted."""
    if STORAGE not in limits:
        return
    before = local_disks(old) if old else {}
    for name, size in local_disks(new).items():
        if name in before and size == before[name]:
            continue
        if size is None:
            raise OverQuota(f'under a quota on disks, volume "{name}" needs a sizeLimit')
        if size < (before.get(name) or 0):
            raise OverQuota(f'volume "{name}" can\'t shrink')


def spelled(resource: str, amount: int) -> str:
    return str(amount) if resource == CPU else quantity(amount)


def local_disks(machine: Machine) -> dict[str, int | None]:
    """The size of each, by its name. That of an image is not known here."""
    sizes: dict[str, int | None] = {}
    for entry in machine.spec.volumes:
        if disk := entry.local_disk or entry.empty_disk:
            has_image = entry.local_disk is not None and bool(entry.local_disk.image)
            default = None if has_image else _DEFAULT_DISK
            sizes[entry.name] = _amount(disk.size_limit or 0) or default
    return sizes


def _amount(text: str | int) -> int:
    """One that is too large to be read is more than any quota."""
    try:
        return whole(text)
    except ValueError:
        return 1 << 63
