"""A VM's snapshots and its restore, as its record keeps them. Field names are the stored format."""

from msgspec import Struct

from iri.snapshots import RestoreStage, SnapshotStage
from poollet.runtime.model.hardware import Firmware


class SnapshotDisk(Struct, frozen=True, kw_only=True):
    """One disk of a snapshot."""

    name: str
    short_name: str  # as a file can have it
    size: int = 0
    folder: str = ""  # of a local disk
    ceph_image: str = ""
    is_encrypted: bool = False


class Snapshot(Struct, frozen=True, kw_only=True):
    """One snapshot, and how far it is."""

    id: str
    name: str
    stage: SnapshotStage = SnapshotStage.WANTED
    taken_at: int = 0  # Unix microseconds
    consistency: str = ""
    message: str = ""
    disks: tuple[SnapshotDisk, ...] = ()  # those that may hold a part of it
    firmware: Firmware | None = None  # that its UEFI variables are for
    has_tpm: bool = False
    description: str = ""  # the agent's, for when its object is lost
    expires_at: int = 0  # Unix microseconds, or 0 for never

    @property
    def is_to_be_cleared(self) -> bool:
        """A step that takes one leaves it Ready or Failed, so Taking tells of a crash."""
        has_remains = self.stage is SnapshotStage.FAILED and bool(self.disks)
        return has_remains or self.stage in (SnapshotStage.TAKING, SnapshotStage.UNWANTED)


class Restore(Struct, frozen=True, kw_only=True, rename={"is_committed": "has_begun"}):
    """Until it is committed, the guest runs on, and a failure changes nothing."""

    id: str = ""
    snapshot_id: str
    is_from_backup: bool = False
    is_import: bool = False
    source_namespace: str = ""  # of the snapshot, if it is not the VM's own
    is_origin: bool = False  # the VM has no other state, as a new clone has none
    keeps_volumes: bool = False  # after a fence, only local disks are lost
    needs_own_tpm: bool = False  # as a clone does, or it could pass for its source
    is_staged: bool = False  # all is at hand
    volumes: tuple[str, ...] = ()  # those that it replaces, once it is staged
    is_committed: bool = False  # the VM then does not start before it has ended
    undo: Snapshot | None = None  # it is taken before any disk is replaced

    @property
    def stage(self) -> RestoreStage:
        if self.is_committed:
            return RestoreStage.COMMITTED
        return RestoreStage.STAGED if self.is_staged else RestoreStage.FETCHING
