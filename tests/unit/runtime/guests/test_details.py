from types import SimpleNamespace

from iri.v1alpha1.extension_pb2 import Details
from poollet.runtime.guests.details import details_of
from tests.unit.vms import record, running


def test_no_addresses_differ_from_unknown_ones_and_only_a_probe_tells_readiness():
    guest = SimpleNamespace(
        seen=running(), is_ready=True, why_not_ready="", addresses=[], not_taken=()
    )
    details = details_of(record(), guest)
    assert details.knows_guest_addresses
    assert details.readiness != Details.READY
    assert not details.is_restarting
    assert not details_of(record(), None).knows_guest_addresses
    assert details_of(record(), None).is_restarting
