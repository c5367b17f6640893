"""A crash at every step of a Machine's life. The steps are those that a run without one records."""

import asyncio
from pathlib import Path
from xml.etree import ElementTree

from iri.keys import INHERITS_DISKS
from poollet.api.operations.evictions import LEAVES_DISKS
from tests.lab.host import empty_disk
from tests.simulation.world import simulate


def life(crash_at):
    async def story(world):
        world.crash_at = crash_at
        first, remote = empty_disk("first", 4096), {"name": "remote", "volumeRef": {"name": "v1"}}
        nic = {"name": "eth0", "networkInterfaceRef": {"name": "n1"}}
        world.machine("web", volumes=[first])
        await world.settle()
        for spec in (
            {"volumes": [first, remote, empty_disk("data", 4096)], "networkInterfaces": [nic]},
            {"volumes": [first, remote, empty_disk("data", 8192)]},
            {"volumes": [first], "networkInterfaces": []},
            {"power": "Off"},
            {"power": "On", "volumes": [first, remote, empty_disk("data", 16384)]},
        ):
            world.api.patch("Machine", "web", spec=spec)
            await world.settle()
        world.api.delete("Machine", "web")
        await world.settle()
        assert world.libvirt.domains == world.libvirt.secrets == {}

    return story


def member(world, *marks, **spec):
    """Of a group. The story plays the controller."""
    world.machine("db-0", volumes=[empty_disk("data", 4096)], **spec)
    world.api.patch("Machine", "db-0", metadata={"annotations": dict.fromkeys(marks, "the-group")})


def succession(crash_at):
    def data_disk(world):
        (domain,) = world.libvirt.domains.values()
        source = ElementTree.fromstring(domain.XMLDesc()).find("devices/disk/source")
        return Path(source.get("file"))

    async def story(world):
        member(world, LEAVES_DISKS)
        await world.settle()
        with data_disk(world).open("r+b") as disk:
            disk.seek(2048)
            disk.write(b"precious")
        world.effects, world.crash_at = [], crash_at
        world.api.delete("Machine", "db-0")
        await world.settle()
        member(world, LEAVES_DISKS, INHERITS_DISKS)
        await world.settle()
        assert b"precious" in data_disk(world).read_bytes()
        assert list(world.folder.glob("legacies/*")) == []

    return story


def crash_before_each(effects, story):
    for number, effect in enumerate(effects):
        try:
            simulate(story(number))
        except AssertionError as error:
            error.add_note(f"after a crash before effect {number}: {effect}")
            raise


def test_a_crash_before_any_effect_breaks_no_invariant():
    effects = simulate(life(None)).effects
    assert {"commit", "define", "start", "attach", "resize", "detach", "os.rename"} <= set(effects)
    crash_before_each(effects, life)


def test_disks_that_wait_for_an_heir_go_only_once_that_is_given_up():
    async def story(world):
        for marks in ([LEAVES_DISKS], [LEAVES_DISKS, INHERITS_DISKS], [INHERITS_DISKS]):
            never_made = {"ignitionRef": {"name": "missing"}} if INHERITS_DISKS in marks else {}
            member(world, *marks, **never_made)
            await asyncio.sleep(10)
            world.api.delete("Machine", "db-0")
            await world.settle()
            assert len(list(world.folder.glob("legacies/*"))) == (LEAVES_DISKS in marks)

    simulate(story)


def test_a_members_data_disk_reaches_its_heir_whenever_the_agent_crashes():
    crash_before_each(simulate(succession(None)).effects, succession)
