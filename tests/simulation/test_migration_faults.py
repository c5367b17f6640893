"""Each fault before every effect of a migration, and of a fence."""

import asyncio
import json
from unittest import mock

import libvirt
import pytest

from poollet.base.errors import Waiting
from poollet.runtime.hypervisor import LibvirtFailure
from tests.lab.host import empty_disk
from tests.simulation.fake_migration import Phases
from tests.simulation.two_hosts import TwoHosts
from tests.simulation.world import simulate

REMOTE = {"name": "remote", "volumeRef": {"name": "v1"}}
NIC = {"name": "eth0", "networkInterfaceRef": {"name": "n1"}}


def api_goes_away(world):
    world.api.away = True
    world.api.wake_watches()


FAULTS = {
    "crash": None,
    "source boots": lambda world: world.hosts[0].reboot(),
    "target boots": lambda world: world.hosts[1].reboot(),
    "source's libvirtd": lambda world: world.hosts[0].libvirt.die(),
    "target's libvirtd": lambda world: world.hosts[1].libvirt.die(),
    "link": lambda world: world.network.cut(),
    "API": api_goes_away,
    "cancel": lambda world: world.api.delete("MachineMigration", world.ordered),
}


def at_every_effect(story_with):
    effects = simulate(story_with(None), kind=TwoHosts).effects
    for number, effect in enumerate(effects):
        if not effect.startswith("os."):  # the files of a move are deleted with it
            try:
                simulate(story_with(number), number, TwoHosts)
            except AssertionError as error:
                error.add_note(f"before effect {number}: {effect}")
                raise
    return effects


def migration(fault, **spec):
    def story_with(fault_at):
        async def story(world):
            world.machine("a", volumes=[empty_disk("data", 4096), REMOTE], networkInterfaces=[NIC])
            await asyncio.sleep(5)
            world.effects.clear()
            world.crash_at, world.fault = fault_at, fault and (lambda: fault(world))
            world.ordered = world.migrate("a", **spec)
            await asyncio.sleep(20)
            world.crash_at = None
            await world.settle()
            if world.host_of("a") is world.hosts[0]:
                assert fault_at is not None
                retry = world.migrate("a", **spec)
                await world.settle()
                assert world.phase(retry) == "Succeeded"
            source, target = world.hosts
            assert (source.libvirt.domains, source.daemon.service.store.records) == ({}, {})
            assert (len(target.libvirt.domains), target.orphans()) == (1, [])

        return story

    return story_with


def test_a_filter_that_meets_another_change_of_the_firewall_is_tried_again(monkeypatch):
    failures, prepare = [LibvirtFailure("ebtables: RULE_DELETE failed")] * 2, Phases.prepare

    async def failing_at_first(*arguments):
        if failures:
            raise failures.pop()
        return await prepare(*arguments)

    monkeypatch.setattr(Phases, "prepare", failing_at_first)
    simulate(migration(None)(None), kind=TwoHosts)
    assert not failures


def test_a_crash_before_any_effect_of_a_live_migration_is_survived():
    effects = at_every_effect(migration(None))
    assert {"begin", "prepare", "perform", "finish", "resume", "confirm", "send"} <= set(effects)


def test_a_crash_before_any_effect_of_a_cold_migration_is_survived():
    effects = at_every_effect(migration(None, cold=True))
    assert {"shut down", "start"} <= set(effects)


@pytest.mark.slow
@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize("fault", list(FAULTS)[1:])
def test_any_other_fault_before_any_effect_is_survived(fault, cold):
    assert at_every_effect(migration(FAULTS[fault], cold=cold))


@pytest.mark.parametrize("does_it_return", [False, True])
def test_a_fence_survives_a_crash_or_the_hosts_return_before_any_effect(does_it_return):
    def story_with(fault_at):
        async def story(world):
            doomed, other = world.hosts
            world.machine("a", volumes=[REMOTE], networkInterfaces=[NIC])
            await asyncio.sleep(5)
            (vm_id,) = doomed.libvirt.domains
            world.power_off(doomed)
            await asyncio.sleep(100)
            assert not other.libvirt.domains
            world.effects.clear()
            world.crash_at = fault_at
            world.fault = (lambda: world.power_on(doomed)) if does_it_return else None
            world.witness.fenced_users["pool/v1"] = doomed.libvirt
            world.fence(doomed)
            await asyncio.sleep(200)
            world.crash_at = None
            await world.settle()
            if not does_it_return:
                assert other.libvirt.domains[vm_id].isActive()
                assert doomed.orphans() == [vm_id]

        return story

    assert "blocklist" in at_every_effect(story_with)


@pytest.mark.parametrize("cold", [False, True])
def test_no_step_of_a_migration_waits_for_a_second_look(cold):
    async def story(world):
        world.machine("a", volumes=[REMOTE], networkInterfaces=[NIC])
        await asyncio.sleep(2)
        for _ in range(4):
            ordered = world.migrate("a", cold=cold)
            await asyncio.sleep(5)
            machine = world.api.get("Machine", "a")
            assert world.phase(ordered) == "Succeeded"
            assert machine["status"]["observedGeneration"] == machine["metadata"]["generation"]
            assert machine["status"]["conditions"][0]["reason"] == "Running"

    for seed in range(5):
        simulate(story, seed, TwoHosts)


def test_a_vm_that_has_no_domain_yet_stays_and_takes_changes_again():
    async def story(world):
        with mock.patch(
            "poollet.runtime.devices.volumes.local._prepared", side_effect=Waiting("slow")
        ):
            world.machine("a", volumes=[empty_disk("data", 4096)])
            await asyncio.sleep(2)
            ordered = world.migrate("a")
            await asyncio.sleep(30)
        assert 'volume \\"data\\": slow' in json.dumps(world.api.get("MachineMigration", ordered))
        assert world.phase(ordered) == "Failed"
        await world.settle()

    simulate(story, kind=TwoHosts)


def test_deleting_a_dead_targets_pool_ends_an_undecided_migration():
    async def story(world):
        source, target = world.hosts
        world.machine("a", volumes=[REMOTE])
        await asyncio.sleep(2)
        world.fault, world.crash_after_perform = lambda: world.power_off(target), 1
        ordered = world.migrate("a")
        await asyncio.sleep(300)
        (domain,) = source.libvirt.domains.values()
        assert domain.paused_for
        source.excuse_restarts()
        world.api.delete("MachinePool", target.pool)
        await asyncio.sleep(100)
        assert (world.phase(ordered), domain.state()[0]) == ("Failed", libvirt.VIR_DOMAIN_RUNNING)
        assert "blocklist" in world.effects
        assert world.witness.broken == []

    simulate(story, kind=TwoHosts)


def test_a_fence_starts_nothing_elsewhere_that_its_host_would_start_by_itself():
    async def story(world):
        doomed, other = world.hosts
        world.machine("a")
        await asyncio.sleep(2)
        world.power_off(doomed)
        world.api.patch("Machine", "a", spec={"volumes": [REMOTE]})  # which the host never gets
        world.fence(doomed)
        await asyncio.sleep(200)
        assert world.api.get("Machine", "a")["status"]["conditions"][0]["reason"] == "HostLost"
        assert not other.libvirt.domains

    simulate(story, kind=TwoHosts)


def test_a_machine_whose_target_is_fenced_as_it_arrives_returns_to_its_source():
    async def story(world):
        source, target = world.hosts
        world.machine("a", volumes=[REMOTE])
        await asyncio.sleep(2)
        world.migrate("a")
        while world.host_of("a") is source:
            await asyncio.sleep(0.001)
        world.power_off(target)
        world.fence(target)
        await asyncio.sleep(100)
        assert world.host_of("a") is source
        assert [each.isActive() for each in source.libvirt.domains.values()] == [True]
        await world.settle()

    simulate(story, kind=TwoHosts)
