"""How a fleet's Machine leaves: a drain asks, the fleet lets it, and a hook runs in its guest."""

import contextlib
from typing import Annotated, Literal

import msgspec

from iri.keys import BLOCKLISTS, INHERITS_DISKS, READY
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.meta import Part, one_of, schema
from poollet.api.reasons import MachineReason

FLEET_FINALIZER = "poollet.dev/fleet"  # while a Machine has it, its agent does not delete the VM
# Annotations of a Machine.
ASKS_TO_STOP = "poollet.dev/asks-to-stop"  # by a PoolDrain: its UID
LEAVING = "poollet.dev/leaving"  # by the controller: a `Eviction`
HOOK_PASSED = "poollet.dev/hook-passed"  # by the agent: the request of that `Eviction`
SKIP_HOOK = "poollet.dev/skip-hook"  # by a user
DISCARD_DISKS = "poollet.dev/discard-disks"  # by a user: the next of its name gets empty ones
LEAVES_DISKS = "poollet.dev/leaves-disks"  # its group's UID, while its local data disks outlive it
OF_A_FLEET = (
    ASKS_TO_STOP,
    LEAVING,
    HOOK_PASSED,
    SKIP_HOOK,
    DISCARD_DISKS,
    LEAVES_DISKS,
    INHERITS_DISKS,
    BLOCKLISTS,
)
SCALED_AWAY = "scaled-away"  # the request of a group's member that stays only for its disks
Occasion = Literal["delete", "replace", "stop"]


class Hook(Part):
    """A command that runs in a guest before its Machine is evicted."""

    command: Annotated[
        list[Annotated[str, schema(maxLength=4096)]], schema(minItems=1, maxItems=16)
    ]
    """A program and its arguments, which the guest agent runs. It must exit with 0.

    In it, `$(OCCASION)` becomes `delete`, `stop` for a drain, or `replace` for a group's member
    that will return.
    """
    timeout_seconds: Annotated[int, schema(default=300, minimum=1, maximum=1 << 24)] = 300
    """After how long it counts as failed. It is not ended, and may yet succeed."""
    on_failure: Annotated[str, one_of("Hold", "Continue", default="Hold")] = "Hold"
    """`Hold` keeps the guest running, and tries again. `Continue` removes it anyway."""


class Eviction(Part):
    """A Machine that has one counts as unavailable."""

    request: str  # tells it from earlier ones
    occasion: Occasion
    hook: Hook | None = None

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def eviction_of(machine: Machine) -> Eviction | None:
    with contextlib.suppress(msgspec.DecodeError):
        if text := machine.metadata.annotations.get(LEAVING):
            return msgspec.json.decode(text, type=Eviction)
    return None


def open_hook(machine: Machine) -> Hook | None:
    """The one that is yet to pass in its guest."""
    eviction = eviction_of(machine)
    annotations = machine.metadata.annotations
    if not eviction or annotations.get(HOOK_PASSED) == eviction.request:
        return None
    return None if annotations.get(SKIP_HOOK) == "true" else eviction.hook


def hook_failure(machine: Machine) -> str:
    ready = conditions.find(machine.status.conditions, READY)
    return ready.message if ready and ready.reason == MachineReason.HOOK_FAILED else ""


def is_lost(machine: Machine) -> bool:
    ready = conditions.find(machine.status.conditions, READY)
    return ready is not None and ready.reason == MachineReason.HOST_LOST


def is_leaving(machine: Machine) -> bool:
    return machine.deleting or LEAVING in machine.metadata.annotations


def was_scaled_away(machine: Machine) -> bool:
    eviction = eviction_of(machine)
    return eviction is not None and eviction.request == SCALED_AWAY


def may_be_evicted(machine: Machine) -> bool:
    """Whether nothing is left to do in its guest."""
    if not eviction_of(machine):
        return False
    hook = open_hook(machine)
    if not hook or is_lost(machine):
        return True
    if hook.on_failure == "Continue" and hook_failure(machine):
        return True
    is_off = machine.status.state == "Shutdown" and machine.spec.power == "Off"
    return is_off or machine.status.state == "Pending"
