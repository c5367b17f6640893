"""Machines move between two real hosts, as an operator moves them."""

import pytest

from tests.lab.base import sh

SITES = 2


@pytest.fixture(scope="module")
def web(cloud):
    cloud.api.secret("boot", {"ignition.yaml": b"#cloud-config\n"})
    volume = cloud.ceph.volume(cloud.api, "remote")
    return cloud.writer("web", cloud.sites[0], [volume], ignitionRef={"name": "boot"})


def identity_of(traveller):
    api = traveller.cloud.api
    machine = api.get("Machine", traveller.name)
    seen = traveller.guest.run("cat /sys/class/net/eth0/address /sys/block/vd*/serial")
    return machine["metadata"]["uid"], machine["status"]["machineID"], traveller.address, seen


def test_a_guest_moves_there_and_back_with_its_disks_and_its_connection(cloud, web):
    first, second = cloud.sites
    peer = cloud.machine("peer", first).await_boot()
    web.connect_to(peer)
    before = identity_of(web)
    with web.never_twice():
        for target, arguments in ((second, []), (first, ["--to", first.pool])):
            said = cloud.operator("migrate", "web", *arguments)
            assert said == f"web has moved to pool {target.pool}\n"
            web.assert_only_on(target)
            web.assert_unharmed()
            web.assert_still_connected_to(peer)
            assert web.guest.reaches("10.1.0.1")
            for kind, name in (("Volume", "remote"), ("NetworkInterface", "web-eth0")):
                labels = cloud.api.get(kind, name)["metadata"]["labels"]
                assert labels["poollet.dev/pool"] == target.pool
    assert identity_of(web) == before
    reasons = [reason for reason, _ in cloud.api.events("web")]
    assert (reasons.count("Migrated"), reasons.count("Started")) == (2, 1)
    assert "Stopped" not in reasons
    assert second.virt.connection.listAllSecrets() == []
    assert not any(":20253" in sh(*site.there, "ss", "-ltn") for site in cloud.sites)
    cloud.delete(peer)
