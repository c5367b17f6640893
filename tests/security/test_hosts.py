"""Two hosts with a real guest each: what passes between them, and what a stolen one can do."""

import json

import pytest

from tests.lab.base import eventually, sh
from tests.lab.host import empty_disk
from tests.lab.ovn import capture
from tests.lab.services import served_at, services

SITES = 2


@pytest.fixture(scope="module")
def pair(cloud):
    cloud.api.secret("page", {"ignition.yaml": b"for guests only"})
    page = {"ignitionRef": {"name": "page"}}
    made = [cloud.machine(f"web-{site.pool}", site, **page) for site in cloud.sites]
    return [each.await_boot() for each in made]


def shows_on_the_wire(cloud, asker, server):
    guest, url = asker.guest, f"http://{server.address}/"
    with capture(cloud.folder, "lan1", "udp") as captured:
        eventually(lambda: "for guests only" in guest.run(f"timeout 3 wget -qO- {url}"))
        eventually(lambda: len(captured()) > 1000)
        return b"for guests only" in captured()


def test_guests_talk_only_through_wireguard_and_reach_no_host(cloud, pair):
    near, far = pair
    assert not shows_on_the_wire(cloud, near, far)
    assert near.guest.run("cat /sys/class/net/eth0/mtu") == "1370"
    assert near.guest.reaches(far.address, "-s 1342")
    with services(near.site.there):
        assert served_at(near.guest.run, "10.1.0.1", near.site.address) == []


def test_a_host_that_cannot_encrypt_says_so_and_only_both_operators_can_choose_the_clear(
    cloud, pair
):
    (near, far), (first, second) = pair, cloud.sites
    second.restart(tunnel_encryption="false")
    eventually(lambda: "plw" not in sh(*first.there, "ip", "link"))
    assert "plx" not in sh(*first.there, "ip", "link")
    assert not near.guest.reaches(far.address)
    assert "does not encrypt" in cloud.operator.refused("migrate", far.name, f"--to={first.pool}")
    first.restart(tunnel_encryption="false")
    assert shows_on_the_wire(cloud, near, far)

    path = second.environment["PATH"]
    second.environment["PATH"] = ":".join(p for p in path.split(":") if "wireguard" not in p)
    for site in cloud.sites:
        site.restart(tunnel_encryption="true")
    eventually(lambda: "wg is not installed" in dict(cloud.api.events(second.pool))["NoEncryption"])
    eventually(lambda: "plx" not in sh(*second.there, "ip", "link"))
    second.environment["PATH"] = path
    second.restart()
    assert not shows_on_the_wire(cloud, near, far)


def test_a_host_gets_no_tunnel_into_a_network_that_its_machines_are_not_on(cloud, pair):
    api, (first, second) = cloud.api, cloud.sites
    api.put("Network", "private")
    nic = api.nic("private", "10.2.0.5", network="private")
    cloud.machine("private", first, image="idler", networkInterfaces=[nic])

    def labels_of(site):
        return api.get("MachinePool", site.pool)["metadata"]["labels"].keys()

    (label,) = eventually(lambda: labels_of(first) - labels_of(second))
    (second.state / "networks" / label.partition("/")[2]).mkdir()
    second.restart()
    eventually(lambda: label in labels_of(second))
    first.kill()
    (told := first.state / "networks/peers.json").unlink()
    first.start()
    eventually(told.exists)
    (shared,) = json.loads(told.read_text())["encrypted"]
    assert shared not in label
    (second.state / "networks" / label.partition("/")[2]).rmdir()


def test_a_source_gets_nothing_of_its_target_by_a_migration(cloud):
    source, target = cloud.sites
    source.import_image("own", {"kernel": cloud.folder / "idler"}, "of the source alone")
    thief = cloud.machine("thief", source, [empty_disk("data")], image="own")
    cloud.api.await_state("thief", "Running")

    reads_a_file = (
        "<rng model='virtio-transitional'><backend model='random'>/dev/zero</backend></rng>"
    )
    thief.guest.domain.attachDevice(reads_a_file)
    assert "other hardware (rng)" in cloud.operator.refused("migrate", "thief")
    thief.guest.domain.destroy()
    eventually(lambda: thief.state_on(source) == 1)

    (data,) = source.state.glob(f"machines/{thief.id}/volumes/*-data")
    outside = {"top": "disk.raw", "parents": {"disk.raw": "../../../../private/machines.db"}}
    (data / "layers.json").write_text(json.dumps(outside))
    assert "malformed" in cloud.operator.refused("migrate", "thief")
    (data / "layers.json").unlink()

    (facts,) = source.state.glob(f"machines/{thief.id}/volumes/*-root/disk.json")
    digest, claimed = json.loads(facts.read_text())["image"]["digest"], f"sha256:{'1' * 64}"
    facts.write_text(facts.read_text().replace(digest, claimed))
    cloud.operator("migrate", "thief")
    thief.assert_only_on(target)
    assert not (target.state / "images" / claimed.replace(":", "-")).exists()


def test_a_host_that_boots_without_the_api_starts_no_guest_that_may_have_been_replaced(cloud):
    site = cloud.sites[1]
    lone = cloud.machine("lone", site, image="idler", networkInterfaces=[])
    cloud.api.await_state("lone", "Running")
    assert lone.id
    site.lose_power()
    with site.cut_off():
        site.launch()
        eventually(lambda: site.log.count("waiting to register"))
        eventually(lambda: "waits for the API to confirm" in site.cli("machines").stdout)
        assert not lone.on(site).domain.isActive()
    eventually(lambda: lone.on(site).domain.isActive())
