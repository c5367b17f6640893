"""Each operation, begun at each step of each other, also with etcd restored from an earlier step.

A seed's last two digits choose the pair. `./dev histories COUNT` runs more of them.
"""

import asyncio
import itertools
import os

import pytest

from tests.simulation.full_world import IN_CEPH, LOCAL, FullWorld
from tests.simulation.world import simulate

COUNT = int(os.environ.get("HISTORIES", 100))
ONCE_FAILED = 89, 1448, 1909, 4788, 4939, 6129, 6719, 8349
# Each with about the most effects that it has.
STEPS = {
    "snapshot": 30,
    "backup": 55,
    "restore": 100,
    "clone": 90,
    "migration": 110,
    "resize": 8,
    "detach": 12,
    "delete": 30,
    "undelete": 70,
    "fence": 25,
}
PAIRS = list(itertools.product(STEPS, repeat=2))


def history(first, second, *, in_ceph=None, at=None, restores_etcd=None):
    """What is not given is left to chance."""

    async def story(world):
        chance, api = world.chance, world.api
        before_the_machine = len(api.history)
        await world.prepare(IN_CEPH if _or_chance(in_ceph, chance.random() < 0.4) else LOCAL)
        prepared = len(api.history)

        world.crash_at = len(world.effects) + _or_chance(at, chance.randrange(STEPS[first]))
        world.fault = getattr(world, second)
        getattr(world, first)()
        await asyncio.sleep(70 if first == "fence" else 10)
        if world.crash_at is not None:
            world.crash()
        await asyncio.sleep(70 if second == "fence" else chance.choice((0, 0.2, 10)))

        if _or_chance(restores_etcd, chance.random() < 0.5):
            is_lost = chance.random() < 0.1
            step = before_the_machine if is_lost else chance.randint(prepared, len(api.history))
            await restore_etcd(world, step)
        await settle(world)

    return story


def _or_chance(given, otherwise):
    return otherwise if given is None else given


async def restore_etcd(world, step):
    """A quick restore spares the controller, and a slow one starts it anew."""
    world.api.away = True
    world.api.wake_watches()
    is_slow = world.chance.random() < 0.5
    if is_slow:
        world.api.fails_after = 110
        await asyncio.sleep(110)
        world.api.fails_after = 15
    await asyncio.sleep(20 if is_slow else 1)
    world.api.rewind(step)
    world.was_rewound = True
    if is_slow:
        world.controller.dead.set()
    world.api.away = False
    await asyncio.sleep(20)
    if not world.api.get("Machine", "web"):
        world.restore()


async def settle(world):
    for host in world.hosts:
        world.power_on(host)
    await asyncio.sleep(40)
    if world.was_rewound:
        mend_as_the_manual_says(world)
    for _ in range(20):  # a restore gives its host five minutes to begin
        await asyncio.sleep(20)
        if not open_operations(world):
            break
    assert world.witness.broken + world.bugs == []
    assert open_operations(world) == []
    for domain in world.running():
        world.witness.check(domain)
    for host in world.hosts:
        assert_at_rest(world, host)
    for restore in world.api.list("MachineRestore"):
        assert_told_the_truth(world, restore)
    for machine in world.api.list("Machine"):
        assert_runs(world, machine)
    assert world.witness.broken == []


def mend_as_the_manual_says(world):
    for machine in world.api.list("Machine"):
        name = machine["metadata"]["name"]
        if "VMMissing" in str(machine["status"]):
            world.migrate(name)
        elif "Rewound" in str(machine["status"]):
            asked = {"reconcile.common.ironcore.dev/requested-at": "now"}
            world.api.patch("Machine", name, metadata={"annotations": asked})


def open_operations(world):
    operations = world.api.list("MachineRestore") + world.api.list("MachineMigration")
    return [
        each
        for each in operations
        if each.get("status", {}).get("phase") not in ("Succeeded", "Failed")
        or each["metadata"].get("finalizers")
    ]


def assert_at_rest(world, host):
    for record in host.daemon.service.store.records.values():
        if record.id not in host.orphans():
            assert not any((record.open_restore, record.must_thaw, record.must_resume))
    if not world.witness.may_go_back:
        for vm_id, state in world.snapshots_on(host).values():
            is_shared = "missing" in state.values() and (
                world.was_rewound or vm_id in host.orphans()
            )
            assert is_shared or world.witness.has_had(vm_id, state), (
                "a snapshot is of no one instant"
            )


def assert_told_the_truth(world, restore):
    name, uid = restore["metadata"]["name"], restore["metadata"]["uid"]
    machine = world.api.get("Machine", restore["spec"]["machineRef"]["name"])
    if restore["status"]["phase"] == "Failed":
        annotations = machine["metadata"].get("annotations", {}) if machine else {}
        assert annotations.get("poollet.dev/starts-from") != name or world.was_rewound
    elif machine and "deletionTimestamp" not in machine["metadata"] and not world.was_rewound:
        assert name in world.witness.replaced or world.witness.replaced, "it was not restored"
        is_kept = any(uid in world.snapshots_on(host) for host in world.hosts)
        assert is_kept or restore["spec"].get("newMachine"), "the state from before is gone"
    for host in world.hosts:
        _, kept = world.snapshots_on(host).get(uid, (None, None))
        if kept and len(world.witness.replaced) == 1 and name in world.witness.replaced:
            replaced = world.witness.replaced[name]
            assert "missing" in kept.values() or kept.items() <= replaced.items(), (
                "it can't be undone"
            )


def assert_runs(world, machine):
    """After a restore of etcd, its VM may be in the trash, or it may be left to an operator."""
    if not world.was_rewound:
        assert machine["status"]["state"] == "Running", machine["status"]
        assert "poollet.dev/resize" not in machine["metadata"].get("annotations", {})


@pytest.mark.parametrize(
    "seeds", [ONCE_FAILED, *(range(first, first + 20) for first in range(0, COUNT, 20))], ids=str
)
def test_no_pair_of_operations_breaks_an_invariant(seeds):
    for seed in seeds:
        pair = PAIRS[seed % len(PAIRS)]
        try:
            assert simulate(history(*pair), seed, FullWorld).effects
        except AssertionError as error:
            error.add_note(f"in the history of seed {seed}: {' and '.join(pair)}")
            raise


def test_a_host_that_is_fenced_between_two_rollbacks_in_ceph_leaves_disks_that_agree():
    for step in range(36, 52):  # chance seldom hits the two that matter
        story = history("restore", "fence", in_ceph=True, at=step, restores_etcd=False)
        assert simulate(story, 1, FullWorld).effects
