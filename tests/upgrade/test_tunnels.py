"""Guests of the last release stay connected while its hosts are upgraded, one by one."""

import contextlib
import json

import pytest

from tests.conftest import cluster_with_classes
from tests.lab.base import eventually, sh
from tests.lab.cloud import Cloud
from tests.lab.host import POOLLET
from tests.security.test_hosts import shows_on_the_wire
from tests.upgrade.release import RELEASED_POOLLET


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_guests_stay_connected_and_end_up_encrypted(folder):
    def run_as(site, old, new):
        site.kill()
        site.command = [new if each == old else each for each in site.command]

    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(cluster_with_classes(folder / "cluster"))
        cloud = Cloud(folder, cluster, stack, 2, program=RELEASED_POOLLET)
        first, second = cloud.sites
        cloud.api.secret("page", {"ignition.yaml": b"for guests only"})
        page = {"ignitionRef": {"name": "page"}}
        made = [cloud.machine(f"web-{site.pool}", site, **page) for site in cloud.sites]
        near, far = (each.await_boot() for each in made)
        qemus = near.guest.qemu, far.guest.qemu
        eventually(lambda: near.guest.reaches(far.address))
        near.connect_to(far)

        def told_by(site):
            notes = cloud.api.get("MachinePool", site.pool)["metadata"]["annotations"]
            return json.loads(notes["poollet.dev/peer"])

        run_as(first, RELEASED_POOLLET, POOLLET)
        first.start()
        eventually(lambda: told_by(first)["publicKey"])
        near.assert_still_connected_to(far)
        assert shows_on_the_wire(cloud, near, far)
        cloud.operator("migrate", far.name)  # from the release, as in a drain
        near.assert_still_connected_to(far)
        stayer = cloud.machine("stayer", second, **page).await_boot()
        assert shows_on_the_wire(cloud, near, stayer)

        # Until the operator has opened WireGuard's port, they go on as they were.
        closed = "type filter hook input priority 0; udp dport 20254 drop"
        sh(*second.there, "nft", f"table inet lab {{ chain a {{ {closed}; }}; }}")
        run_as(second, RELEASED_POOLLET, POOLLET)
        second.start()
        eventually(lambda: told_by(second)["publicKey"])
        assert shows_on_the_wire(cloud, near, stayer)
        stayer.guest.run(f"ping -i0.2 -s1422 {near.address} >/pings & true")
        sh(*second.there, "nft", "delete table inet lab")
        for site in cloud.sites:
            eventually(lambda s=site: "allowsClear" not in told_by(s))
            eventually(lambda s=site: "plx" not in sh(*s.there, "ip", "link"))
        assert not shows_on_the_wire(cloud, near, stayer)
        assert near.guest.reaches(stayer.address, "-s 1422")  # the MTU that they were given
        print(stayer.guest.run("killall -INT ping; sleep 1; tail -n2 /pings"))
        cloud.operator("migrate", far.name)
        near.assert_still_connected_to(far)
        assert near.guest.qemu == qemus[0]
        cloud.assert_no_tracebacks()
