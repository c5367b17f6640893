"""A crash at every step of a Machine's life. The steps are those that a run without one records."""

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


def test_a_crash_before_any_effect_breaks_no_invariant():
    effects = simulate(life(None)).effects
    assert {"commit", "define", "start", "attach", "resize", "detach", "os.rename"} <= set(effects)
    for number, effect in enumerate(effects):
        try:
            simulate(life(number))
        except AssertionError as error:
            error.add_note(f"after a crash before effect {number}: {effect}")
            raise
