"""A resize that the controller undoes if the host refuses it. Pure."""

import contextlib
from collections.abc import Mapping

import msgspec

from iri.keys import HARDWARE_APPLIED, VOLUMES_READY
from poollet.api import conditions
from poollet.api.compute import Machine, VolumeEntry
from poollet.api.conditions import Condition
from poollet.api.meta import Part
from poollet.api.reasons import KEEPS_ITS_SIZE

# Annotations of a Machine. The first is written together with the new sizes.
RESIZE = "poollet.dev/resize"
RESIZE_REFUSED = "poollet.dev/resize-refused"  # why the last one was undone


class Resize(Part):
    """Each change, as the old value and the new."""

    machine_class: tuple[str, str] | None = None
    disks: dict[str, tuple[str, str]] = {}  # local ones, by name

    @property
    def annotations(self) -> dict[str, str | None]:
        return {RESIZE: msgspec.json.encode(self).decode(), RESIZE_REFUSED: None}


def resize_of(machine: Machine) -> Resize:
    with contextlib.suppress(KeyError, msgspec.DecodeError):
        return msgspec.json.decode(machine.metadata.annotations[RESIZE], type=Resize)
    return Resize()


def refusal_of(machine: Machine, resize: Resize) -> Condition | None:
    """The condition in which its host refuses a part of it."""
    applied = conditions.find(machine.status.conditions, HARDWARE_APPLIED)
    if resize.machine_class and applied and applied.reason in KEEPS_ITS_SIZE:
        return applied
    volumes = conditions.find(machine.status.conditions, VOLUMES_READY)
    if volumes and any(f'volume "{name}"' in volumes.message for name in resize.disks):
        return volumes
    return None


def with_disk_sizes(machine: Machine, sizes: Mapping[str, str]) -> list[VolumeEntry]:
    return [
        each.with_size(sizes[each.name]) if each.name in sizes else each
        for each in machine.spec.volumes
    ]
