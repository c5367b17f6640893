"""The steps that snapshots call for. Pure."""

from collections.abc import Iterator, Sequence

from iri.snapshots import SnapshotStage
from poollet.runtime.domain.observed import Observed, defined_disk
from poollet.runtime.model.device import Device
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Snapshot
from poollet.runtime.steps.progress import Progress
from poollet.runtime.steps.step import Action, Step


def finished_merges(record: Record, seen: Observed, progress: Progress) -> list[Device]:
    """Disks whose record lags behind libvirt. No definition may be made from that."""
    return [
        device
        for device, prepared in _prepared_local_disks(record, progress)
        if has_merged(defined_disk(prepared.xml).chain, prepared.merging, seen)
        or pulled_layers(defined_disk(prepared.xml).chain, seen)
    ]


def has_merged(recorded: Sequence[str], merging: str, seen: Observed) -> bool:
    """Whether libvirt has that chain of files, but for the one that was being merged."""
    afterwards = tuple(layer for layer in recorded if layer != merging)
    in_domain = (disk.chain for disk in (*seen.live_disks, *seen.disks))
    return merging in recorded and afterwards in in_domain


def pulled_layers(recorded: Sequence[str], seen: Observed) -> int:
    """How many layers right under that top the running guest's disk no longer rests on."""
    for disk in seen.live_disks:
        count = len(recorded) - len(disk.chain)
        if disk.source == recorded[0] and count > 0 and disk.below == tuple(recorded[1 + count :]):
            return count
    return 0


def lagging_disks(record: Record, seen: Observed, progress: Progress) -> list[Device]:
    """Those whose guest has yet to move to the new top layer."""
    return [
        device
        for device, prepared in _prepared_local_disks(record, progress)
        if seen.live_chain(device) and seen.live_chain(device) == defined_disk(prepared.xml).below
    ]


def has_outdated_layers(record: Record, seen: Observed, progress: Progress) -> bool:
    """Whether the domain would start on other layers of ours than the recorded ones.

    Its digest does not tell, since libvirt changes the layers in a definition by itself.
    """
    for device, prepared in _prepared_local_disks(record, progress):
        chain = seen.configured_chain(device)
        is_ours = bool(chain) and chain[0] in prepared.own_files
        if is_ours and not device.leaving and chain != defined_disk(prepared.xml).chain:
            return True
    return False


def to_be_cleared(record: Record) -> list[Snapshot]:
    in_use = record.restore.snapshot_id if record.restore else ""
    return [s for s in record.snapshots.values() if s.is_to_be_cleared and s.id != in_use]


def for_snapshots(record: Record, seen: Observed, progress: Progress) -> Iterator[Step]:
    for device in lagging_disks(record, seen, progress):
        yield Step(Action.FOLLOW_TOP, device)
    if to_be_cleared(record):
        yield Step(Action.CLEAR_SNAPSHOTS)
    if any(each.stage is SnapshotStage.WANTED for each in record.snapshots.values()):
        yield Step(Action.TAKE_SNAPSHOT)


def may_clean_up(record: Record, seen: Observed, progress: Progress) -> bool:
    """Only while libvirt and the record agree on every layer."""
    if not record.has_layers or progress.is_cleaned_up or progress.foreign_disks or record.restore:
        return False
    in_domain = [each for each in record.devices if each.is_local_disk and seen.has(each)]
    if any(each not in progress.prepared_devices for each in in_domain):
        return False
    lagging = lagging_disks(record, seen, progress)
    return not lagging and not has_outdated_layers(record, seen, progress)


def _prepared_local_disks(
    record: Record, progress: Progress
) -> Iterator[tuple[Device, PreparedDevice]]:
    if record.has_layers:
        for device, prepared in progress.prepared_devices.items():
            if device.is_local_disk:
                yield device, prepared
