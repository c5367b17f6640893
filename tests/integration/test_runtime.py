"""IRI as any client sees it, on a real libvirt."""

import time

import pytest

from iri.service import Invalid, NoCapacity, NotFound, Refused
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1.extension_pb2 import Ownership, Update
from tests.lab.base import eventually
from tests.lab.host import POOLLET, Daemon, runtime_client

CLASSES = """
- {metadata: {name: tiny}, capabilities: {cpu: 1, memory: 64Mi}}
- {metadata: {name: huge}, capabilities: {cpu: 1, memory: 2780Gi}}
"""


@pytest.fixture
def runtime(folder, virt):
    (folder / "classes").write_text(CLASSES)
    flags = {
        "address": folder / "iri.sock",
        "state_dir": folder / "state",
        "libvirt_uri": virt.uri,
        "supported_machine_classes": folder / "classes",
        "cpu_overcommit": 8,
    }
    daemon = Daemon([POOLLET, "runtime"], folder, flags).launch()
    try:
        daemon.await_log("using libvirt")
        with runtime_client(folder / "iri.sock") as client:
            yield client
    finally:
        daemon.kill()
    assert "Traceback" not in daemon.log


def machine(labels=None, **spec):
    return iri.Machine(metadata={"labels": labels}, spec={"class_name": "tiny", "power": 1} | spec)


def disk(name="data", device="oda", **more):
    return iri.Volume(name=name, device=device, **(more or {"local_disk": {"size_bytes": 1000}}))


def ceph(**attributes):
    given = {"monitors": "[fd00::1]:6789, [fd00::2]:3300,mon", "image": "pool/disk"} | attributes
    keys = {"userID": b"guest\n", "userKey": b"c2VjcmV0\n"}
    return {"driver": "ceph", "handle": "h/1", "attributes": given, "secret_data": keys}


def settled(runtime, machine_id):
    def caught_up():
        (listed,) = runtime.list_machines(machine_id)
        return listed.status.observed_generation == listed.metadata.generation and listed

    return eventually(caught_up)


def test_a_listing_gives_back_exactly_what_was_sent(runtime, virt):
    sent = machine(
        {"a": "<&'\">\0"},
        ignition_data=b"\xff",
        guest_config={"hostname": "web"},
        volumes=[disk("z", "odb", connection=ceph()), disk()],
        network_interfaces=[{"name": "eth0", "ips": ["10.0.0.1"], "attributes": {"k": "v"}}],
    )
    machine_id = runtime.create_machine(sent).metadata.id
    listed = settled(runtime, machine_id)

    assert listed.spec == sent.spec
    assert listed.status.state == iri.MACHINE_SUSPENDED
    assert [m.metadata.id for m in runtime.list_machines(labels=sent.metadata.labels)] == [
        machine_id
    ]
    assert runtime.list_machines(labels={"a": "other"}) == []
    xml = virt.connection.lookupByUUIDString(machine_id).XMLDesc()
    for monitor in ("'fd00::1' port='6789'", "'fd00::2' port='3300'", "'mon' port='6789'"):
        assert f"<host name={monitor}/>" in xml


def test_only_a_real_change_raises_the_generation(runtime):
    machine_id = runtime.create_machine(machine()).metadata.id
    runtime.update_machine_annotations(machine_id, {"a": "b"})
    runtime.update_machine_power(machine_id, iri.POWER_OFF)
    assert settled(runtime, machine_id).metadata.generation == 1
    runtime.attach_volume(machine_id, disk())
    runtime.attach_volume(machine_id, disk())
    listed = settled(runtime, machine_id)
    assert (listed.metadata.generation, len(listed.spec.volumes)) == (2, 1)
    assert listed.metadata.annotations == {"a": "b"}


def test_a_deleted_machine_stays_listed_until_it_is_gone(runtime):
    machine_id = runtime.create_machine(machine(power=iri.POWER_ON)).metadata.id
    assert settled(runtime, machine_id).status.state == iri.MACHINE_RUNNING
    assert [each.spec.reason for each in runtime.list_events(0, int(time.time()))] == ["Started"]
    runtime.delete_machine(machine_id)
    runtime.delete_machine(machine_id)
    listed = settled(runtime, machine_id)
    assert listed.metadata.deleted_at > listed.metadata.created_at > 0
    assert listed.status.state == iri.MACHINE_TERMINATING
    with pytest.raises(Refused):
        runtime.attach_volume(machine_id, disk())


def test_what_is_unknown_is_not_found(runtime):
    machine_id = runtime.create_machine(machine()).metadata.id
    for attempt in (
        lambda: runtime.delete_machine("../x"),
        lambda: runtime.exec("none"),
        lambda: runtime.update_machine_power("none", iri.POWER_ON),
        lambda: runtime.update_machine_annotations("none", {}),
        lambda: runtime.update_volume(machine_id, disk()),
        lambda: runtime.detach_volume(machine_id, "none"),
        lambda: runtime.detach_network_interface(machine_id, "none"),
    ):
        with pytest.raises(NotFound):
            attempt()


def test_what_cannot_work_is_refused_and_leaves_nothing(runtime):
    for spec, cause in [
        ({"class_name": "none"}, "no class 'none'"),
        ({"power": 7}, "no power state"),
        ({"ignition_data": bytes(3 << 20)}, "over 2 MiB"),
        ({"guest_config": {"hostname": "a\nb"}}, "no host name"),
        ({"volumes": [disk("../../etc")]}, "can't name a device"),
        ({"volumes": [disk(device="oda'/>")]}, "no device name"),
        ({"volumes": [disk("a"), disk("b")]}, "has the name, device or disk"),
        ({"volumes": [disk(local_disk={"size_bytes": -1})]}, "not between"),
        ({"volumes": [disk(local_disk={"image": {"image": "/etc/shadow"}})]}, "no image name"),
        ({"volumes": [disk(connection=ceph(image="p/i:conf=/etc/x"))]}, "not POOL/NAME"),
        ({"volumes": [disk(connection=ceph(monitors="a;b"))]}, "not HOST:PORT"),
        ({"network_interfaces": [{"name": "n", "ips": ["$(id)"]}]}, "no IP address"),
    ]:
        with pytest.raises(Invalid, match=cause):
            runtime.create_machine(machine(**spec))
    with pytest.raises(NoCapacity, match="too little free memory"):
        runtime.create_machine(machine(class_name="huge"))
    assert runtime.list_machines() == []


def test_a_create_that_comes_twice_makes_one_vm(runtime):
    twice = machine({"machinepoollet.ironcore.dev/machine-uid": "u"})
    first = runtime.create_machine(twice).metadata.id
    with pytest.raises(Refused, match=first):
        runtime.create_machine(twice)


def test_quantities_are_those_of_the_empty_host(runtime):
    before = {each.machine_class.name: each.quantity for each in runtime.status()}
    runtime.create_machine(machine())
    assert {each.machine_class.name: each.quantity for each in runtime.status()} == before
    assert runtime.describe_host({}).allocatable == {"tiny": before["tiny"] - 1, "huge": 0}
    assert runtime.version().runtime_name == "poollet"


def test_ownership_is_one_state_that_each_call_moves(runtime):
    def after(state, generation=0):
        runtime.update_vm(vm, Update(ownership={"state": state, "machine_generation": generation}))
        told = runtime.get_details(vm).ownership
        return Ownership.State.Name(told.state), told.machine_generation

    vm = runtime.create_machine(machine()).metadata.id
    assert runtime.get_details(vm).ownership.state == Ownership.CONFIRMED
    assert after("STALE_SPEC", 3) == ("STALE_SPEC", 3)
    assert after("ORPHANED") == ("ORPHANED", 0)
    assert after("STALE_SPEC", 4) == ("ORPHANED", 4)
    assert after("CONFIRMED") == ("CONFIRMED", 0)
