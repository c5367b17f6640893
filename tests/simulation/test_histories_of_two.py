"""Random migrations, edits and faults on two hosts. `./dev histories COUNT` runs more of them."""

import asyncio
import os

import pytest

from tests.lab.host import empty_disk
from tests.simulation.two_hosts import TwoHosts
from tests.simulation.world import simulate

COUNT = int(os.environ.get("HISTORIES", 50))
DEVICES = {
    "a": {"volumes": [empty_disk("data", 4096), {"name": "r", "volumeRef": {"name": "v1"}}]},
    "b": {
        "volumes": [{"name": "r", "volumeRef": {"name": "v2"}}],
        "networkInterfaces": [{"name": "n1", "networkInterfaceRef": {"name": "n1"}}],
    },
}


def act(world):
    chance, api = world.chance, world.api
    if not (machines := api.list("Machine")):
        return
    name = chance.choice(machines)["metadata"]["name"]
    match chance.randrange(12):
        case 0:
            api.patch("Machine", name, spec={"power": chance.choice(("On", "Off"))})
        case 1 if name == "b":
            nics = chance.choice((DEVICES["b"]["networkInterfaces"], []))
            api.patch("Machine", name, spec={"networkInterfaces": nics})
        case 2 if chance.random() < 0.3:
            api.delete("Machine", name)
        case 3 if migrations := api.list("MachineMigration"):
            # A fenced source needs it when it returns, or it waits for the operator.
            if migrations[-1].get("status", {}).get("phase") != "Failed":
                api.delete("MachineMigration", migrations[-1]["metadata"]["name"])
        case _:
            world.migrate(name, cold=chance.random() < 0.25, dryRun=chance.random() < 0.1)


def fault(world):
    chance, api = world.chance, world.api
    host = chance.choice(world.hosts)
    match chance.randrange(12):
        case 0 | 1:
            chance.choice(world.processes).dead.set()
        case 2:
            host.reboot()
        case 3:
            api.away = not api.away
        case 4:
            api.watches_held = not api.watches_held
        case 5:
            api.lists_behind_by = chance.randrange(12)
            api.expire_watches()
        case 6:
            api.replies_to_lose = world.runtime_replies_to_lose = 2
        case 7 if host.libvirt.away:
            host.libvirt.away = False
        case 7:
            host.libvirt.die()
        case 8:
            host.kill_a_qemu()
        case 9:
            world.network.cut()
        case _:
            world.power_off(host)
            if chance.random() < 0.7:
                world.fence(host)
    api.wake_watches()


async def history(world):
    chance = world.chance
    for name in chance.choice(("a", "a", "b", "b", "ab")):
        world.machine(name, **DEVICES[name])
    await asyncio.sleep(2)
    world.fault = lambda: fault(world)
    for _ in range(chance.choice((1, 1, 1, 2, 3))):
        # At an effect, since a migration's critical steps take next to no time.
        if chance.random() < 0.5:
            world.crash_at = len(world.effects) + chance.randrange(60)
        else:
            world.crash_after_perform = chance.randint(1, 14)
        act(world)
        await asyncio.sleep(chance.choice((0.5, 3, 3, 70)))
    world.crash_at = world.crash_after_perform = None
    await world.settle()


@pytest.mark.parametrize("first", range(0, COUNT, 50))
def test_no_history_breaks_an_invariant(first):
    for seed in range(first, first + 50):
        try:
            world = simulate(history, seed, TwoHosts)
        except AssertionError as error:
            error.add_note(f"in the history of seed {seed}")
            raise
        assert world.effects
