"""Who may run a VM: one state of its record. Class and field names are the stored format.

No state ever stops a guest. A state only decides whether one that is off may be started.
A new state needs a new schema in the store, so that no earlier release starts such a VM.
"""

from enum import Enum, auto

from msgspec import Struct


class _State(Struct, frozen=True, tag=True, tag_field="state"):
    pass


class Confirmed(_State, frozen=True):
    """An agent has confirmed, in this boot of the host, that the VM's volumes are its own."""

    boot_id: str


class Unconfirmed(_State, frozen=True):
    """Nobody has confirmed it since it was last switched on or off."""


class Orphaned(_State, frozen=True):
    """Its Machine is missing, or bound to another pool."""


class StaleSpec(_State, frozen=True, tag="Rewound"):
    """Its Machine is older than it, as after a restore. So it goes on as it did `before`."""

    machine_generation: int  # an edit after this one is the user's word to follow the Machine
    before: Confirmed | Unconfirmed | Orphaned


Ownership = Confirmed | Unconfirmed | StaleSpec | Orphaned


class Hold(Enum):
    """Why a VM may not start, though its power is on."""

    ORPHANED = auto()
    MOVING = auto()
    HALTED = auto()
    UNCONFIRMED = auto()


def in_force(ownership: Ownership) -> Confirmed | Unconfirmed | Orphaned:
    """The state that decides whether the VM may start."""
    return ownership.before if isinstance(ownership, StaleSpec) else ownership


def is_orphaned(ownership: Ownership) -> bool:
    return isinstance(in_force(ownership), Orphaned)


def confirmed_in(ownership: Ownership) -> str:
    """The ID of the host's boot in which the VM was last confirmed, if it was."""
    state = in_force(ownership)
    return state.boot_id if isinstance(state, Confirmed) else ""


def after_power_switch(ownership: Ownership) -> Ownership:
    """While a VM is off, its volumes may go to another, so it must be confirmed again."""
    return Orphaned() if is_orphaned(ownership) else Unconfirmed()
