"""Single histories that once went wrong, or would."""

import asyncio
from xml.etree import ElementTree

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
