"""Single histories that once went wrong, or would."""

import asyncio
import gc
from xml.etree import ElementTree

import pytest

from iri.runtime.record import Record
from iri.v1alpha1 import machine_pb2 as iri
from poollet.api.compute import Machine
from poollet.api.meta import Key
from tests.simulation.world import simulate


def remote(name, volume, **more):
    return {"name": name, "volumeRef": {"name": volume}, **more}


def the_domain(world):
    (domain,) = world.libvirt.domains.values()
    return domain


def test_a_machine_whose_volume_went_to_another_does_not_power_on():
    async def story(world):
        world.machine("a", volumes=[remote("root", "v1")], power="Off")
        await world.settle()
        world.api.patch(
            "Volume",
            "v1",
            spec={"claimRef": {"name": "elsewhere", "uid": "other"}},
            metadata={"labels": None},
        )
        world.api.patch("Machine", "a", spec={"power": "On"})
        await asyncio.sleep(60)
        assert not the_domain(world).isActive()

    simulate(story)


def test_a_new_root_volume_is_there_at_the_first_boot_and_is_booted_from():
    async def story(world):
        data = {"name": "data", "device": "odb", "emptyDisk": {"sizeLimit": 4096}}
        world.machine("a", volumes=[remote("root", "v1", device="oda"), data], power="Off")
        await world.settle()
        volumes = [remote("root", "v2", device="oda"), data]
        world.api.patch("Machine", "a", spec={"volumes": volumes, "power": "On"})
        await world.settle()
        assert "attach" not in world.effects
        root = ElementTree.fromstring(the_domain(world).XMLDesc()).find("devices/disk/boot/..")
        assert (root.find("source").get("name"), root.find("address").get("bus")) == (
            "pool/v2",
            "0x1",
        )

    simulate(story)


def test_a_renamed_volume_is_never_in_the_guest_twice():
    async def story(world):
        world.machine("a", volumes=[remote("old", "v1")])
        await world.settle()
        world.libvirt.later = lambda _: None  # the guest does not let go
        world.api.patch("Machine", "a", spec={"volumes": [remote("new", "v1")]})
        await asyncio.sleep(30)
        assert the_domain(world).XMLDesc().count("pool/v1") == 1

    simulate(story)


def test_a_volume_whose_handle_is_briefly_empty_stays():
    async def story(world):
        world.machine("a", volumes=[remote("root", "v1")])
        await world.settle()
        world.api.patch("Volume", "v1", status={"access": {"handle": ""}})
        await asyncio.sleep(30)
        assert "detach" not in world.effects

    simulate(story)


def test_a_volume_passes_at_once_between_two_machines_of_one_host():
    async def story(world):
        for name in "ab":
            world.machine(name, volumes=[remote("root", "v1")])
            await world.settle()
        world.api.delete("Machine", "a")
        await world.settle()
        assert world.api.get("Machine", "b")["status"]["state"] == "Running"

    simulate(story)


def test_a_late_event_from_before_a_restart_stops_nothing():
    async def story(world):
        world.machine("a")
        await world.settle()
        the_domain(world).end()
        await world.settle()
        effects = list(world.effects)
        world.libvirt.announce(the_domain(world))
        await world.settle()
        assert world.effects == effects

    simulate(story)


def test_a_machine_made_again_behind_a_gap_in_the_watch_gets_its_own_vm():
    async def story(world):
        api = world.api
        world.machine("a")
        await world.settle()
        first = the_domain(world)
        api.watches_held = True
        api.delete("Machine", "a")
        api.patch("Machine", "a", metadata={"finalizers": None})
        world.machine("a")
        api.expire_watches()
        await world.settle()
        assert first.isActive()
        assert world.daemon.service.store.get(first.UUIDString()).orphan
        assert len(world.libvirt.domains) == 2

    simulate(story)


def test_of_two_vms_for_one_machine_none_is_changed_and_both_are_named():
    async def story(world):
        world.machine("a")
        await world.settle()
        runtime = world.daemon.service
        (first,) = await runtime.list_machines()
        twin = await runtime.create_machine(iri.Machine(spec={"class_name": "tiny", "power": 1}))
        await runtime.update_machine_labels(twin.metadata.id, first.metadata.labels)
        world.api.patch("Machine", "a", spec={"power": "Off"})
        await asyncio.sleep(30)
        message = world.api.get("Machine", "a")["status"]["conditions"][0]["message"]
        assert f"{first.metadata.id} and {twin.metadata.id}" in message
        assert len(world.libvirt.domains) == 2
        assert "shut down" not in world.effects

    simulate(story)


def test_many_lives_leave_no_task_and_no_object_behind():
    async def story(world):
        sizes = []
        for _ in range(3):
            for _ in range(10):
                name = f"web-{len(world.api.history)}"
                world.machine(name, volumes=[remote("root", "v1")], ignitionRef={"name": name})
                await asyncio.sleep(1)
                world.api.create("Secret", name, data={"ignition.yaml": "e30="})
                await asyncio.sleep(1)
                world.api.delete("Machine", name)
                await asyncio.sleep(10)
            await world.settle()
            gc.collect()
            ours = (each for each in gc.get_objects() if isinstance(each, Machine | Record | Key))
            sizes.append((len(asyncio.all_tasks()), len(list(ours))))
        assert sizes[2][0] == sizes[0][0]
        assert sizes[2][1] < sizes[0][1] + 10  # each worker holds on to its last key

    simulate(story)


def test_a_volume_that_qemu_has_and_libvirt_lost_keeps_its_claim_until_the_guest_lets_go():
    async def story(world):
        api, in_its_time = world.api, []
        world.machine("a")
        await world.settle()
        world.libvirt.dies_in_next_plug, world.libvirt.later = True, in_its_time.append
        for volumes in ([remote("data", "v1")], []):  # the detach comes before any retry
            api.patch("Machine", "a", spec={"volumes": volumes})
            await asyncio.sleep(30)
        world.libvirt.away = False
        await asyncio.sleep(30)
        assert api.get("Volume", "v1")["spec"]["claimRef"]["name"] == "a"
        in_its_time.pop()()
        await world.settle()
        assert the_domain(world).isActive()
        assert "claimRef" not in api.get("Volume", "v1")["spec"]

    simulate(story)


@pytest.mark.parametrize("milliseconds", range(0, 24, 2))
def test_a_forced_deletion_is_noticed_at_any_point_of_a_reconcile(milliseconds):
    async def story(world):
        world.machine("a")
        await world.settle()
        world.api.patch("Machine", "a", spec={"volumes": [remote("data", "v1")]})
        await asyncio.sleep(milliseconds / 1000)
        world.api.delete("Machine", "a")
        world.api.patch("Machine", "a", metadata={"finalizers": None})
        await world.settle()

    assert simulate(story).libvirt.domains == {}
