"""`./dev snapshot-test`: three hosts do all at once on one target, which fails now and then."""

import itertools
import os
import random
import time

import pytest

from tests.lab.base import eventually, sh, side_by_side
from tests.lab.faulty_proxy import FaultyProxy
from tests.lab.keepers import PASSWORD, Keeper, backup_target, instant_in
from tests.lab.restic import VERSIONS, path_with

SITES = 3
SECONDS = 60 * float(os.environ.get("MINUTES", 5))
KEEP = 2
pytestmark = pytest.mark.timeout(3600)


class Story:
    """Of one guest. It knows what each backup that was reported must hold."""

    def __init__(self, keeper, seed):
        self.keeper, self.api, self.chance = keeper, keeper.cloud.api, random.Random(seed)
        self.reported, self.done = {}, []
        self._numbers = itertools.count()

    def back_up(self, *, moves=False):
        keeper, name = self.keeper, f"{self.keeper.name}-{next(self._numbers)}"
        backup = {"targetRef": {"name": "s3"}, "series": "often", "keep": KEEP}
        before = keeper.rounds()
        spec = {"machineRef": {"name": keeper.name}, "backup": backup}
        self.api.put("MachineSnapshot", name, spec=spec)
        eventually(lambda: keeper.snapshots()[name]["state"] == "Ready", 600, every=0.5)
        held = range(before, keeper.rounds() + 2)
        if moves:
            keeper.cloud.operator("migrate", keeper.name)
        eventually(lambda: keeper.snapshots()[name]["backup"] == "s3", 900, every=2)
        self.reported[name] = held, *(keeper.exported(name, disk) for disk in ("one", "two"))
        self.api.delete("MachineSnapshot", name)

    def migrate_during_a_backup(self):
        self.back_up(moves=True)

    def restore(self):
        name = list(self.reported)[-1]
        self.keeper.snapshot("restore", name, "--from=s3", "--yes")
        eventually(lambda: self.keeper.guest.run("ls /count").endswith("directory"), 300)
        assert instant_in(self.keeper.guest) in self.reported[name][0]
        self.keeper.write_on()

    def go_on_until(self, end):
        acts = [self.migrate_during_a_backup, self.restore, self.back_up]
        self.back_up()
        while time.monotonic() < end:
            for act in self.chance.sample(acts, len(acts)):
                act()
                self.done.append(act.__name__)

    def assert_each_backup_restores(self):
        keeper = self.keeper
        listed = keeper.snapshots("--from=s3")
        assert set(list(self.reported)[-KEEP:]) <= set(listed)
        keeper.cloud.operator("stop", keeper.name)
        for name in listed:
            keeper.snapshot("restore", name, "--from=s3", "--yes")
            keeper.snapshot("create", f"of-{name}")
            found = [keeper.exported(f"of-{name}", disk) for disk in ("one", "two")]
            assert found == list(self.reported[name][1:])


def test_each_reported_backup_restores_after_backups_prunes_restores_and_moves(cloud, folder):
    for site, version in zip(cloud.sites, itertools.cycle(VERSIONS)):
        site.environment["PATH"] = path_with(version)
        site.restart()
    with cloud.ceph.serving_s3() as (url, keys), FaultyProxy(url).started() as proxy:
        chance = random.Random(0)
        proxy.fails = lambda *_: chance.random() < 1 / 20
        backup_target(cloud.api, "s3", f"s3:{proxy.url}/backups", keys)
        keepers = [Keeper.make(cloud, f"web{n}", site) for n, site in enumerate(cloud.sites)]
        stories = [Story(keeper, seed) for seed, keeper in enumerate(keepers)]
        end = time.monotonic() + SECONDS
        side_by_side(lambda story: story.go_on_until(end), stories)
        side_by_side(Story.assert_each_backup_restores, stories)

        secrets = {
            key: text.decode() for key, text in {"RESTIC_PASSWORD": PASSWORD, **keys}.items()
        }
        restic = "restic", "--no-cache", "--no-lock", "-r", f"s3:{url}/backups"
        eventually(lambda: not sh(*restic, "list", "locks", env=os.environ | secrets), 600, every=2)
        sh(*restic, "check", "--read-data", env=os.environ | secrets)
    pruned = sum(method == "DELETE" and "/data/" in path for method, path in proxy.asked)
    print(f"{proxy.failed} of {len(proxy.asked)} requests failed, and {pruned} packs were pruned")
    print(*(f"{len(each.reported)} backups: {each.done}" for each in stories), sep="\n")
    assert proxy.failed
    assert pruned
