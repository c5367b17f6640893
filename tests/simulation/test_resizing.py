"""Resizes and restarts, under crashes and old information."""

import asyncio

from tests.lab.host import empty_disk
from tests.simulation.world import simulate


def sizes(world):
    """The CPUs that the guest has, and those that it would start with."""
    (domain,) = world.libvirt.domains.values()
    return domain.live.findtext("vcpu"), domain.config.findtext("vcpu")


def conditions(world):
    return {each["type"]: each for each in world.api.get("Machine", "a")["status"]["conditions"]}


def resize(world, size, name="a"):
    world.api.patch("Machine", name, spec={"machineClassRef": {"name": size}})


def resize_and_restart(crash_at):
    async def story(world):
        world.machine("a", volumes=[empty_disk("data", 4096)])
        await world.settle()
        world.effects.clear()
        world.crash_at = crash_at
        resize(world, "double")
        await world.settle()
        assert sizes(world) == ("1", "1")
        assert conditions(world)["HardwareApplied"]["reason"] == "RestartRequired"
        world.ask_for_restart("a")
        await world.settle()
        assert sizes(world) == ("2", "2")
        assert conditions(world)["HardwareApplied"]["status"] == "True"
        annotations = world.api.get("Machine", "a")["metadata"]["annotations"]
        assert annotations["poollet.dev/restarted"] == annotations["poollet.dev/restart"]
        assert world.effects.count("start") == 1

    return story


def test_a_crash_at_any_point_gives_one_restart_with_the_new_size():
    for number in range(len(simulate(resize_and_restart(None)).effects)):
        simulate(resize_and_restart(number))


def test_room_is_taken_first_and_given_back_last():
    async def story(world):
        world.api.create("MachineClass", "most", capabilities={"cpu": 40, "memory": 1 << 27})
        world.machine("a")
        await world.settle()
        resize(world, "most")
        await world.settle()
        world.machine("b", power="Off")
        await world.settle()
        resize(world, "most", "b")
        await world.settle()
        assert "too little free cpu" in str(world.api.get("Machine", "b")["status"])

        world.ask_for_restart("a")
        await world.settle()
        resize(world, "tiny")
        await world.settle()
        assert "too little free cpu" in str(world.api.get("Machine", "b")["status"])
        world.ask_for_restart("a")
        await world.settle()
        assert "too little free cpu" not in str(world.api.get("Machine", "b")["status"])

    simulate(story)


def test_an_old_or_malformed_request_restarts_nothing():
    async def story(world):
        world.machine("a")
        world.ask_for_restart("a")  # before it has a VM
        await world.settle()
        assert world.effects.count("start") == 1
        world.ask_for_restart("a")
        await world.settle()
        for request in ("2029-01-01T00:00:00Z", "now", "2031-01-01"):
            annotations = {"poollet.dev/restart": request}
            world.api.patch("Machine", "a", metadata={"annotations": annotations})
            await asyncio.sleep(30)
            assert conditions(world)["Ready"]["reason"] == "RestartRefused"
            told = world.api.get("Machine", "a")["metadata"]["annotations"]
            assert told["poollet.dev/restarted"] == "2030-01-01T00:00:00.000002Z"
        assert world.effects.count("start") == 2

    simulate(story)


def test_a_disk_that_was_changed_by_hand_keeps_the_old_size_and_says_so():
    async def story(world):
        world.machine("a", volumes=[empty_disk("data", 4096)])
        await world.settle()
        (domain,) = world.libvirt.domains.values()
        with world.as_the_operator():
            domain.snapshot()
        resize(world, "double")
        world.ask_for_restart("a")
        await asyncio.sleep(60)
        assert sizes(world) == ("1", "1")
        assert conditions(world)["HardwareApplied"]["status"] == "False"
        assert world.witness.broken == []

    simulate(story)
