from hypothesis import given
from hypothesis import strategies as st

from iri.v1alpha1 import machine_pb2 as iri
from poollet import find_new_iri_network_interfaces, find_new_iri_volumes
from poollet.agent.machine.desired.diff import diff_devices
from poollet.agent.machine.desired.resolve import Unknown
from poollet.api.compute import VolumeEntry
from poollet.api.devices import assign_devices

names = st.sampled_from("abcde")
few = st.sampled_from("xy")
attributes = st.dictionaries(few, few)
volumes = st.builds(
    iri.Volume,
    name=names,
    device=few,
    connection=st.builds(iri.VolumeConnection, handle=few, attributes=attributes),
) | st.builds(
    iri.Volume, name=names, local_disk=st.builds(iri.LocalDisk, size_bytes=st.integers(0, 2))
)
nics = st.builds(
    iri.NetworkInterface, name=names, network_id=few, ips=st.lists(few), attributes=attributes
)


def by_name(devices):
    return st.lists(devices).map(lambda listed: {each.name: each for each in listed})


pairs = st.one_of(st.tuples(by_name(kind), by_name(kind)) for kind in (volumes, nics))


def applied(desired, existing):
    result = dict(existing)
    for call in diff_devices(desired, existing.values()):
        assert (call.device.name in result) == (call.verb != "attach")
        if call.verb == "detach":
            del result[call.device.name]
        else:
            result[call.device.name] = call.device
    return result


@given(pairs)
def test_applying_the_diff_gives_the_desired_set_and_then_it_is_empty(pair):
    desired, existing = pair
    result = applied(desired, applied(desired, existing))  # a replug takes two rounds
    assert result == desired
    assert list(diff_devices(desired, result.values())) == []


@given(pairs, st.sets(names))
def test_an_unknown_device_is_never_touched(pair, unknown):
    desired, existing = pair
    calls = diff_devices(desired | dict.fromkeys(unknown, Unknown("")), existing.values())
    assert not {call.device.name for call in calls} & unknown


@given(pairs)
def test_nothing_is_attached_under_a_name_that_is_still_leaving(pair):
    desired, existing = pair
    assert all(c.verb != "attach" for c in diff_devices(desired, existing.values(), set(desired)))


@given(pairs)
def test_the_new_devices_are_those_that_end_up_attached(pair):
    desired, existing = pair
    rounds = (existing, applied(desired, existing))
    calls = [call for each in rounds for call in diff_devices(desired, each.values())]
    attached = sorted(call.device.name for call in calls if call.verb == "attach")
    for find_new in (find_new_iri_volumes, find_new_iri_network_interfaces):
        assert sorted(d.name for d in find_new(desired.values(), existing.values())) == attached


def test_new_keys_and_sizes_change_in_place_and_a_new_handle_replugs():
    def verbs(**changes):
        old = iri.Volume(name="a", connection={"handle": "h"})
        new = iri.Volume(name="a", connection={"handle": "h"} | changes)
        return [call.verb for call in diff_devices({"a": new}, [old])]

    assert verbs(secret_data={"k": b"v"}) == verbs(effective_storage_bytes=9) == ["update"]
    assert verbs(handle="other") == ["detach"]


@given(st.lists(names, unique=True), st.lists(names, unique=True))
def test_an_attached_disk_is_never_renumbered(first, second):
    attached = assign_devices([VolumeEntry(name=name) for name in first], {})
    after = assign_devices([VolumeEntry(name=name) for name in second], attached)
    assert all(after[name] == attached[name] for name in after.keys() & attached.keys())
    assert len(set((attached | after).values())) == len(attached | after)


def test_another_ceph_image_under_the_same_handle_is_another_disk():
    old, new = (
        iri.Volume(name="a", connection={"handle": "h", "attributes": {"image": image}})
        for image in ("pool/x", "pool/y")
    )
    assert [call.verb for call in diff_devices({"a": new}, [old])] == ["detach"]
