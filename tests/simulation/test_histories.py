"""Random edits, faults and restarts. `./dev histories COUNT` runs more of them."""

import asyncio
import os

import pytest

from tests.lab.host import empty_disk
from tests.simulation.world import KEYS, NICS, VOLUMES, simulate

COUNT = int(os.environ.get("HISTORIES", 100))


def edit(world):
    chance, api = world.chance, world.api
    name = chance.choice(("a", "b"))

    def some(choices):
        return chance.sample(choices, chance.randint(0, len(choices)))

    # An entry's name may come to mean another Volume, which takes a replug.
    remote = zip(some(["x", "y"]), some(VOLUMES), strict=False)
    spec = {
        "power": chance.choice(("On", "On", "Off")),
        "volumes": [empty_disk(each, chance.choice((4096, 8192))) for each in some(["p", "q"])]
        + [{"name": entry, "volumeRef": {"name": volume}} for entry, volume in remote],
        "networkInterfaces": [{"name": n, "networkInterfaceRef": {"name": n}} for n in some(NICS)],
    }
    if "poollet.dev/undeletes" in str(api.get("Machine", name)):
        spec.pop("volumes")  # a smaller disk would be refused
    if not api.get("Machine", name):
        if not (chance.random() < 0.6 and world.undelete(name)):
            world.machine(name, **spec)
    elif chance.random() < 0.25:
        size = {"name": chance.choice(("tiny", "double"))}
        api.patch("Machine", name, spec={"machineClassRef": size})
        if chance.random() < 0.7:
            world.ask_for_restart(name)
    elif chance.random() < 0.7:
        api.patch("Machine", name, spec={key: spec[key] for key in some(list(spec))})
    else:
        api.delete("Machine", name)
        if chance.random() < 0.3:
            api.patch("Machine", name, metadata={"finalizers": None})


def fault(world):
    chance, api = world.chance, world.api
    match chance.randrange(16):
        case 0:
            world.crash_at = len(world.effects) + chance.randrange(12)
        case 1:
            world.reboot()
        case 2:
            api.away = not api.away
        case 3:
            api.watches_held = not api.watches_held
        case 4:
            api.lists_behind_by = chance.randrange(12)
            api.expire_watches()
        case 5:
            api.replies_to_lose = world.runtime_replies_to_lose = 2
        case 6 if world.libvirt.away:
            world.libvirt.away = False
        case 6:
            world.libvirt.die()
        case 7 if world.libvirt.domains:
            chance.choice(list(world.libvirt.domains.values())).end()
        case 8:
            api.delete("Secret", "ceph")
        case 9:
            api.delete("Network", "net")
        case 10:
            api.patch("Volume", chance.choice(VOLUMES), status={"state": "Pending"})
        case 11:
            world.libvirt.dies_in_next_plug = True
        case 12 if world.libvirt.domains:
            chance.choice(list(world.libvirt.domains.values())).fall_asleep()
        case 13 if world.libvirt.domains:
            with world.as_the_operator():
                chance.choice(list(world.libvirt.domains.values())).snapshot()
        case 14:  # as a restore of etcd and a scheduler may
            api.patch("Machine", chance.choice("ab"), spec={"machinePoolRef": {"name": "other"}})
        case _:
            mend_inputs(api)
    api.wake_watches()


def mend_inputs(api):
    for name in "ab":
        api.patch("Machine", name, spec={"machinePoolRef": {"name": "pool"}})
    for kind, name, content in (("Secret", "ceph", {"data": KEYS}), ("Network", "net", {})):
        if not api.get(kind, name):
            api.create(kind, name, **content)
    for name in VOLUMES:
        api.patch("Volume", name, status={"state": "Available"})


async def history(world):
    for _ in range(3):
        for _ in range(8):
            (edit if world.chance.random() < 0.6 else fault)(world)
            await asyncio.sleep(world.chance.choice((0, 0.005, 0.03, 0.2, 3)))
        world.crash_at = None
        mend_inputs(world.api)
        with world.as_the_operator():
            for domain in world.libvirt.domains.values():
                domain.merge_snapshots()
        await world.settle()
        world.witness.assert_all_data_is_in(world.folder)


@pytest.mark.parametrize("first", range(0, COUNT, 50))
def test_no_history_breaks_an_invariant(first):
    for seed in range(first, first + 50):
        try:
            world = simulate(history, seed)
        except AssertionError as error:
            error.add_note(f"in the history of seed {seed}")
            raise
        assert world.effects
