"""What the extension tells of a VM beyond IRI's status. Pure."""

from iri.v1alpha1.extension_pb2 import Details
from poollet.runtime.guests.watch import GuestState
from poollet.runtime.model.profile import profile_of
from poollet.runtime.model.record import Record


def details_of(record: Record, guest: GuestState | None) -> Details:
    has_started = guest is not None and guest.seen.active
    now, wanted = record.hardware, record.wanted_hardware
    details = Details(
        profile=profile_of(wanted.platform, record.media, record.probe),
        pending_changes=record.pending_changes,
        why_not_hot_plugged=now.why_not_hot_plug(
            wanted.cpus - now.cpus, wanted.memory - now.memory
        ),
        not_taken=sorted(record.not_taken) if has_started else [],
        restart_requested_at=record.restart_requested_at,
        is_restarting=record.must_stop or (record.power_on and not has_started),
        migration_stage=record.migration.stage if record.migration else "",
    )
    if not guest:
        return details
    if record.probe and guest.is_ready is not None:
        details.readiness = Details.READY if guest.is_ready else Details.NOT_READY
        details.why_not_ready = guest.why_not_ready
    if guest.addresses is not None:
        details.knows_guest_addresses = True
        details.guest_addresses.extend(guest.addresses)
    return details
