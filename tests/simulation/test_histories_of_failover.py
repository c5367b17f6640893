"""Power cuts, cut links and faulty switches on three hosts. `./dev histories COUNT` runs more."""

import asyncio
import os

import pytest

from tests.lab.host import empty_disk
from tests.simulation.three_hosts import ThreeHosts
from tests.simulation.world import simulate

COUNT = int(os.environ.get("HISTORIES", 25))
ASKS = {"annotations": {"poollet.dev/failover": "true"}}


async def start(world, *, with_local=False):
    world.machine("ceph", volumes=[{"name": "r", "volumeRef": {"name": "v2"}}])
    world.api.patch("Machine", "ceph", metadata=ASKS)
    if with_local:
        world.machine("local", volumes=[empty_disk("data", 4096)])
    await asyncio.sleep(35)
    return world.hosts[0]


def runs_on(world):
    return [h.pool for h in world.hosts for d in h.libvirt.domains.values() if d.isActive()]


def test_a_machine_runs_elsewhere_within_45_seconds_of_a_power_cut():
    async def story(world):
        world.power_off(await start(world))
        await asyncio.sleep(45)
        assert runs_on(world) in (["other"], ["thethird"])
        await world.settle()
        assert world.hosts[0].libvirt.domains == {}

    simulate(story, kind=ThreeHosts)


def test_one_that_does_not_ask_waits_for_a_person():
    async def story(world):
        world.machine("waits", volumes=[{"name": "r", "volumeRef": {"name": "v1"}}])
        world.power_off(host := await start(world))
        await asyncio.sleep(120)
        assert world.host_of("waits") is host
        assert "does not ask for failover" in str(world.api.get("Machine", "waits")["status"])
        world.api.patch(
            "MachinePool", "pool", metadata={"annotations": {"poollet.dev/switched-off": None}}
        )
        await asyncio.sleep(10)
        assert len(runs_on(world)) == 2

    simulate(story, kind=ThreeHosts)


@pytest.mark.parametrize("switch", ["fails", "ignores", "slow", "says-off"])
def test_a_faulty_switch_starts_nothing(switch):
    async def story(world):
        world.hosts[0].switch = switch
        world.cut(host := await start(world))
        await asyncio.sleep(400)
        assert world.host_of("ceph") is host
        assert set(world.switched_off) <= {host}

    simulate(story, kind=ThreeHosts)


@pytest.mark.parametrize("fault", ["majority", "api", "agent"])
def test_nothing_is_switched_off_without_evidence(fault):
    async def story(world):
        host = await start(world)
        if fault == "majority":
            world.cut(host)
            world.cut(world.hosts[1])
        elif fault == "api":
            world.api.away = True
        else:
            world.heartbeat = lambda each, real=world.heartbeat: each is host or real(each)
        await asyncio.sleep(400)
        world.api.away = False
        await asyncio.sleep(60)
        assert (world.switched_off, runs_on(world)) == ([], ["pool"])

    simulate(story, kind=ThreeHosts)


def test_a_host_that_is_slow_to_boot_after_a_power_cut_is_left_on():
    async def story(world):
        host = await start(world)
        for each in world.hosts:
            world.power_off(each)
        world.controller.dead.set()
        world.cut(host)  # it is on, and does not answer yet
        for each in world.hosts:
            world.power_on(each)
        await asyncio.sleep(300)
        await world.settle()
        assert (world.switched_off, runs_on(world)) == ([], ["pool"])

    simulate(story, kind=ThreeHosts)


def fault(world):
    chance, api = world.chance, world.api
    host = chance.choice([*world.hosts, world.host_of("ceph"), world.host_of("ceph")])
    match chance.randrange(14):
        case 0 | 1 | 2:
            world.power_off(host)
        case 3 | 4 | 5:
            world.cut(host)
        case 6 | 7:
            world.mend(host)
        case 8:
            chance.choice(world.processes).dead.set()
        case 9:
            api.away = not api.away
        case 10:
            api.watches_held = not api.watches_held
        case 11:
            api.lists_behind_by = chance.randrange(12)
            api.expire_watches()
        case 12:
            api.replies_to_lose = 2
        case _:
            world.migrate("ceph")
    api.wake_watches()


async def history(world):
    chance = world.chance
    for host in world.hosts:
        host.switch = chance.choice([*["sound"] * 8, "fails", "ignores", "slow", "says-off"])
    await start(world, with_local=chance.random() < 0.2)
    world.fault = lambda: fault(world)
    for _ in range(chance.randint(1, 4)):
        fault(world)
        if chance.random() < 0.5:  # a second one, at some step of the first one's handling
            world.crash_at = len(world.effects) + chance.randrange(25)
        await asyncio.sleep(chance.choice((1, 20, 31, 34, 37, 60)))
    world.crash_at = None
    await world.settle()
    assert world.api.get("Machine", "ceph")["status"]["state"] == "Running"


def test_a_handover_whose_reply_was_lost_keeps_its_claims():
    simulate(history, 4167, ThreeHosts)


@pytest.mark.parametrize("first", range(0, COUNT, 25))
def test_no_history_runs_a_guest_twice_or_switches_a_healthy_host_off(first):
    for seed in range(first, first + 25):
        try:
            simulate(history, seed, ThreeHosts)
        except AssertionError as error:
            error.add_note(f"in the history of seed {seed}")
            raise
