"""Snapshots and restores under crashes and other faults, while the guest writes all the time."""

import asyncio
import contextlib
import json
import os
import uuid

import msgspec
import pytest

from poollet.agent.restores.reconciler import RestoreReconciler
from poollet.agent.snapshots.reconciler import SnapshotReconciler
from poollet.api.snapshots import MachineSnapshot
from poollet.base.tasks import together
from poollet.controller.framework.cluster import Cluster
from poollet.controller.restores.controller import Restores
from poollet.controller.snapshots.binder import Binder
from poollet.controller.snapshots.lost import LostSnapshots
from poollet.kube.client import Kube
from tests.lab.host import empty_disk
from tests.lab.invariants import Witness
from tests.simulation import fake_layers
from tests.simulation.fake_layers import chain_of, content_of
from tests.simulation.fake_libvirt import CAPABILITIES
from tests.simulation.processes import Process
from tests.simulation.world import Host, World, simulate

COUNT = int(os.environ.get("HISTORIES", 25))


class KeepingWitness(Witness):
    """Both disks get each write, so at any instant they are equal."""

    def __init__(self, api):
        super().__init__(api)
        self.past = [{}]  # each content that the disks have had
        self.held = {}  # by a snapshot's UID, its content
        self.may_return_to = []

    def stopped(self, domain):
        if not self.may_return_to:
            super().stopped(domain)

    def opened(self, domain, disk):
        pass

    def resumed(self, domain):
        pass

    def booted(self, domain):
        first, second = (content_of(chain_of(each)) for each in domain.disks().values())
        self._expect(first == second, "the disks are of different instants")
        self._expect(first in (self.past[-1], *self.may_return_to), "writes were lost")
        self.past.append(first)

    def saw_snapshot(self, uid, first, second):
        self._expect(first == second and first in self.past, "a snapshot is of no one instant")
        self._expect(self.held.setdefault(uid, first) == first, "a snapshot has changed")


class KeepingHost(Host):
    async def run_agent(self, kube, runtime):
        snapshots = SnapshotReconciler(kube, runtime, self.pool)
        restores = RestoreReconciler(kube, runtime, self.pool)
        await together(super().run_agent(kube, runtime), snapshots.run(), restores.run())


class KeepingWorld(World):
    WITNESS = KeepingWitness
    HAS_APPARMOR = False

    def __init__(self, folder, chance):
        super().__init__(folder, chance)
        self.libvirt.touching_files = self.allowed_to_block
        self.libvirt.has_apparmor = self.HAS_APPARMOR
        self.processes.append(Process(self._controller, self.bugs))
        self.writes = 0
        self.api.create("MachinePool", "pool")
        self.machine("web", volumes=[empty_disk("one", 4096), empty_disk("two", 4096)])

    def make_hosts(self):
        return [KeepingHost(self, "pool", self.folder)]

    async def _controller(self):
        cluster = Cluster(Kube(self.api))
        for start in (Binder, LostSnapshots, Restores):
            start(cluster)
        await cluster.run()

    def more_seams(self):
        return fake_layers.seams(self)

    def effect(self, name):
        """The guest writes between any two of poollet's."""
        super().effect(name)
        self.write()

    def write(self):
        self.writes += 1
        blocks = {str(self.writes % 23): self.writes}
        with self.allowed_to_block():
            for domain in self.libvirt.domains.values():
                if domain.write(blocks):
                    self.witness.past.append(self.witness.past[-1] | blocks)

    def take(self, name):
        if not self.api.get("MachineSnapshot", name):
            uid = {"uid": str(uuid.UUID(int=self.chance.getrandbits(128)))}
            self.api.create("MachineSnapshot", name, uid, spec={"machineRef": {"name": "web"}})

    def restore(self, name):
        self.check_snapshots()
        if name in self.ready():
            self.witness.may_return_to.append(self.witness.held[self.ready()[name]])
            uid = str(uuid.UUID(int=self.chance.getrandbits(128)))
            spec = {"machineRef": {"name": "web"}, "snapshotRef": {"name": name}}
            self.api.create("MachineRestore", uid, {"uid": uid}, spec=spec)

    def delete_snapshots(self):
        for each in self.api.list("MachineSnapshot"):
            self.api.delete("MachineSnapshot", each["metadata"]["name"])

    def ready(self):
        """The ID of each, by its name."""
        return {
            each["metadata"]["name"]: msgspec.convert(each, MachineSnapshot).id
            for each in self.api.list("MachineSnapshot")
            if each.get("status", {}).get("state") == "Ready"
            and "deletionTimestamp" not in each["metadata"]
        }

    def disk_folders(self):
        return list(self.folder.glob("machines/*/volumes/[!.]*"))

    def check_snapshots(self):
        def content_in(folder, uid):
            layers = json.loads((folder / "layers.json").read_text())
            chain = [layers["marks"][uid]]
            while parent := layers["parents"][chain[-1]]:
                chain.append(parent)
            return content_of([folder / each for each in chain])

        for uid in self.ready().values():
            self.witness.saw_snapshot(uid, *(content_in(each, uid) for each in self.disk_folders()))

    async def settle(self):
        await super().settle()
        self.check_snapshots()
        (domain,) = self.libvirt.domains.values()
        assert (domain.is_frozen, domain.paused_for) == (False, None), "the guest is still held"
        if domain.isActive():
            for disk in domain.disks().values():
                assert content_of(chain_of(disk)) == self.witness.past[-1], "writes were lost"
            self.witness.may_return_to.clear()
        for each in self.api.list("MachineSnapshot"):
            assert each["status"]["state"] in ("Ready", "Failed"), each
            assert "deletionTimestamp" not in each["metadata"], each
        for each in self.api.list("MachineRestore"):
            assert each["status"]["phase"] in ("Succeeded", "Failed"), each
        if not self.ready():
            for folder in self.disk_folders():
                assert len([*folder.glob("layer-*"), *folder.glob("disk.raw")]) == 1, (
                    "space is lost"
                )
        assert self.witness.broken + self.bugs == []


class ConfinedWorld(KeepingWorld):
    """Its QEMU can write only to a disk's top layer."""

    HAS_APPARMOR = True

    def more_seams(self):
        secured = CAPABILITIES.replace(
            "</host>", "<secmodel><model>apparmor</model></secmodel></host>"
        )
        return super().more_seams() | {
            "tests.simulation.fake_libvirt.CAPABILITIES": secured,
            "poollet.runtime.snapshots.pull_steps.MOST_WAITING": 1,
        }


@contextlib.contextmanager
def noting(text):
    try:
        yield
    except AssertionError as error:
        error.add_note(text)
        raise


def life(crash_at):
    async def story(world):
        await world.settle()
        world.effects.clear()
        world.crash_at = crash_at
        api = world.api
        for act in (
            lambda: world.take("a"),
            lambda: world.take("b"),
            lambda: api.delete("MachineSnapshot", "a"),
            lambda: world.restore("b"),
            world.delete_snapshots,
        ):
            act()
            await world.settle()
            if crash_at is not None and world.crash_at is None:
                return
        assert crash_at is not None or world.witness.past[-1] != {}

    return story


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "merge"), [(KeepingWorld, "pivot"), (ConfinedWorld, "start a pull")]
)
def test_a_crash_before_any_effect_of_a_snapshot_a_merge_or_a_restore_is_survived(kind, merge):
    effects = simulate(life(None), kind=kind).effects
    assert {"freeze", "switch layers", merge, "destroy"} <= set(effects)
    for number, effect in enumerate(effects):
        with noting(f"after a crash before effect {number}: {effect}"):
            simulate(life(number), kind=kind)


def act(world):
    chance, api, name = world.chance, world.api, world.chance.choice("abc")
    match chance.randrange(16):
        case 0 | 1 | 2 | 3:
            world.take(name)
        case 4 | 5 | 6:
            api.delete("MachineSnapshot", name)
        case 7 | 8:
            world.restore(name)
        case 9:
            api.patch("Machine", "web", spec={"power": chance.choice(("On", "On", "Off"))})
        case 10 | 11:
            world.crash_at = len(world.effects) + chance.randrange(25)
        case 12:
            world.reboot()
        case 13 if world.libvirt.away:
            world.libvirt.away = False
        case 13:
            world.libvirt.die()
        case 14:
            next(iter(world.libvirt.domains.values())).end()
        case _:
            api.lists_behind_by = chance.randrange(12)
            api.replies_to_lose = world.runtime_replies_to_lose = 2
            api.expire_watches()


async def history(world):
    await world.settle()
    for _ in range(4):
        for _ in range(10):
            act(world)
            await asyncio.sleep(world.chance.choice((0, 0.03, 0.1, 0.2, 3)))
            world.write()
            world.check_snapshots()
        world.crash_at = None
        await world.settle()
    world.delete_snapshots()
    await world.settle()


@pytest.mark.parametrize("first", range(0, COUNT, 25))
def test_no_history_breaks_an_invariant(first):
    for seed in range(first, first + 25):
        with noting(f"in the history of seed {seed}"):
            assert simulate(history, seed, (KeepingWorld, ConfinedWorld)[seed % 2]).effects
