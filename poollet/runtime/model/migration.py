"""A VM's part in a migration, as its record keeps it. Field names are the stored format.

A VM with a migration takes no changes, and is never started. `iri.migrations` has the stages.
"""

from msgspec import Struct
from msgspec.structs import replace

from iri.migrations import Outcome, Stage

_WHEN_INTERRUPTED = {
    Stage.OFFERED: Stage.STAYING,
    Stage.COPYING: Stage.STAYING,
    Stage.SWITCHING: Stage.UNDECIDED,
    Stage.RECEIVING: Stage.ABANDONED,
}
_ON_THE_SOURCE = {
    (Stage.UNDECIDED, Outcome.STAYED): Stage.STAYING,
    (Stage.UNDECIDED, Outcome.MOVED): Stage.LEFT,
    (Stage.UNDECIDED, Outcome.HANDED_OVER): Stage.GONE,
    (Stage.LEFT, Outcome.HANDED_OVER): Stage.GONE,
    (Stage.UNDECIDED, Outcome.TARGET_LOST): Stage.STAYING,
    (Stage.LEFT, Outcome.TARGET_LOST): Stage.STAYING,
}
_ON_THE_TARGET = {
    (Stage.UNDECIDED, Outcome.STAYED): Stage.ABANDONED,
    (Stage.UNDECIDED, Outcome.MOVED): Stage.ARRIVED,
    (Stage.UNDECIDED, Outcome.HANDED_OVER): Stage.KEPT,
    (Stage.ARRIVED, Outcome.HANDED_OVER): Stage.KEPT,
}


class Migration(Struct, frozen=True, kw_only=True):
    """Which migration holds the VM, on which side, and at which stage."""

    id: str
    name: str
    is_arriving: bool
    stage: Stage
    is_live: bool = False
    is_paused_by_user: bool = False  # and so it stays
    has_stale_memory: bool = False  # the guest may have run elsewhere since it was paused here

    @property
    def must_be_off(self) -> bool:
        """Whether a QEMU here holds only a copy that must never run."""
        return self.is_worthless or self.stage is Stage.LEFT or self.has_stale_memory

    @property
    def is_worthless(self) -> bool:
        """Whether all that this host has of the VM is to be deleted."""
        return self.stage in (Stage.GONE, Stage.ABANDONED)

    @property
    def is_ending(self) -> bool:
        """Whether the VM is this host's, and is about to be an ordinary one again."""
        return self.stage in (Stage.STAYING, Stage.KEPT)

    def interrupted(self) -> "Migration":
        """The migration once nothing sends or receives for it any more."""
        return replace(self, stage=_WHEN_INTERRUPTED.get(self.stage, self.stage))

    def concluded(self, outcome: Outcome) -> "Migration":
        table = _ON_THE_TARGET if self.is_arriving else _ON_THE_SOURCE
        if (self.stage, outcome) not in table:
            return self
        is_stale = outcome is Outcome.TARGET_LOST
        return replace(self, stage=table[self.stage, outcome], has_stale_memory=is_stale)

    def won(self) -> "Migration":
        """For an undecided move whose guest turns out to run on this host."""
        return replace(self, stage=Stage.ARRIVED if self.is_arriving else Stage.STAYING)

    def adopted(self) -> "Migration":
        """For a copy that an operator has given to another Machine."""
        if self.is_arriving:
            return replace(self, stage=Stage.KEPT)
        return replace(self, stage=Stage.STAYING, has_stale_memory=True)

    def as_carried(self) -> "Migration":
        """What the domain keeps of it. After a lost database, any stage may have been reached."""
        return Migration(
            id=self.id, name=self.name, is_arriving=self.is_arriving, stage=Stage.UNDECIDED
        )
