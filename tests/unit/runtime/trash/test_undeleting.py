import pytest
from msgspec.structs import replace

from iri.keys import MACHINE_NAMESPACE
from iri.service import Invalid
from poollet.runtime.trash.undeleting import undeleted
from tests.unit.vms import BIGGER, DISK, NIC, record


def test_the_guest_finds_its_devices_where_they_were():
    old = record(DISK, NIC, macs={"nic": "02:00:00:00:00:01"}, ignition=b"first boot")
    back = undeleted(record(replace(DISK, port=7), replace(NIC, port=8)), old, "folder")
    assert (back.devices, back.macs, back.ignition) == (old.devices, old.macs, old.ignition)


@pytest.mark.parametrize(
    ("new", "cause"),
    [(record(DISK), "smaller"), (record(BIGGER, labels={MACHINE_NAMESPACE: "x"}), "namespace")],
)
def test_it_is_refused_to_a_smaller_disk_and_to_another_tenant(new, cause):
    with pytest.raises(Invalid, match=cause):
        undeleted(new, record(BIGGER), "folder")
