"""A small cloud from nothing but poollet: three hosts, each in a network namespace of its own."""

import json
from collections import Counter

import pytest

from tests.conftest import CLASSES
from tests.lab.base import eventually, sh
from tests.lab.controller import await_status, ephemeral_nic
from tests.lab.sites import lan_with_sites
from tests.lab.virt import Guest

pytestmark = pytest.mark.slow


@pytest.fixture
def sites(folder):
    with lan_with_sites(folder, 3) as sites:
        yield sites


def create(api, name, network, **spec):
    spec |= {
        "machineClassRef": {"name": "tiny"},
        "volumes": [{"name": "root", "localDisk": {"image": "tiny"}}],
        "networkInterfaces": [ephemeral_nic("eth0", network, network=network)],
    }
    api.put("Machine", name, spec=spec)


def booted(api, sites, name):
    machine_id = api.await_state(name, "Running")["machineID"].partition("://")[2]
    (site,) = (each for each in sites if machine_id in each.virt.domain_ids())
    guest = Guest(site.virt, machine_id).await_boot()
    guest.site, (guest.address,) = (
        site,
        api.get("NetworkInterface", f"{name}-eth0")["status"]["ips"],
    )
    eventually(lambda: f"has address {guest.address}" in guest.serial_log, every=0.3)
    return guest


@pytest.mark.timeout(600)
def test_hosts_join_share_a_network_and_outlast_a_cut_and_a_restore(sites, folder):
    first, _, third = sites
    first.launch(standalone="true", standalone_address="0.0.0.0:6443").await_log("registered")
    api = first.admin()
    api.put("MachineClass", "tiny", capabilities=CLASSES["tiny"])
    for site in sites[1:]:
        site.type(first.cli("token", "create").stdout)
        site.launch()
    for site in sites:
        eventually(lambda s=site: (api.get("MachinePool", s.pool) or {})["status"]["allocatable"])
    for network, prefix in (("blue", "10.1.0.0/24"), ("red", "10.2.0.0/24")):
        api.put("Network", network)
        api.put("Prefix", network, spec={"prefix": prefix})

    for number in range(6):
        create(api, f"web-{number}", "blue")
    guests = [booted(api, sites, f"web-{number}") for number in range(6)]
    qemus = [guest.qemu for guest in guests]
    assert list(Counter(guest.site for guest in guests).values()) == [2, 2, 2]
    assert len({guest.address for guest in guests}) == 6
    for guest in guests:
        assert guest.run("cat /sys/class/net/eth0/mtu") == "1370"
        for other in guests:
            eventually(lambda g=guest, o=other: g.reaches(o.address, "-s 1342"))

    near = next(guest for guest in guests if guest.site is first)
    far = next(guest for guest in guests if guest.site is third)
    create(api, "stranger", "red", machinePoolRef={"name": third.pool})
    stranger = booted(api, sites, "stranger")
    assert not stranger.reaches(near.address)
    # Not even their broadcasts meet: each Network has a number of its own on the wire.
    tunnels = json.loads(sh(*third.there, "ip", "-j", "-d", "link", "show", "type", "vxlan"))
    (number,) = (t["linkinfo"]["info_data"]["id"] ^ 1 << 23 for t in tunnels if t)
    assert f"poollet://vni/{number}" == api.get("Network", "blue")["spec"]["providerID"]
    # A tunnel leads only to the hosts that have a guest on its Network.
    peers = json.loads(sh(*third.there, "bridge", "-j", "fdb", "show"))
    floods = Counter(each["ifname"] for each in peers if each["mac"] == "00:00:00:00:00:00")
    assert list(floods.values()) == [2]

    sh("ip", "link", "set", third.link, "down")
    await_status(api, "MachinePool", third.pool, "state", "Offline")
    assert not near.reaches(far.address)
    assert far.reaches("10.1.0.1")
    sh("ip", "link", "set", third.link, "up")
    await_status(api, "MachinePool", third.pool, "state", "Ready")
    eventually(lambda: near.reaches(far.address))

    backup = first.cli("backup", "create").stdout.strip()
    api.put("Secret", "newer")
    assert "another poollet already uses" in first.cli("backup", "restore", backup).stderr
    first.stop()
    assert "Restored" in first.cli("backup", "restore", backup).stdout
    first.launch().await_log("registered", 2)
    assert api.get("Secret", "newer") is None
    api.patch("Machine", "stranger", spec={"power": "Off"})
    api.await_state("stranger", "Shutdown")
    assert [guest.qemu for guest in guests] == qemus
    assert near.reaches(far.address)
    assert not any("Traceback" in site.log for site in sites)
