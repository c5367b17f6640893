"""What a real guest reaches of its own host, of another, and of what lies behind them."""

import socket

import pytest

from tests.e2e.test_networks import await_address, get_ipv6, pings
from tests.lab.base import eventually, neighbour_host, sh, unique
from tests.lab.services import CLOSED, OPENED, answers_by_udp, served_at, services

OWN, OTHER_HOST, NO_HOST = "192.0.2.1", "192.0.2.2", "192.0.2.3"
OWN_V6, OTHER_HOST_V6, NO_HOST_V6 = "2001:db8::1", "2001:db8::2", "2001:db8::3"
LINK_LOCAL = "169.254.7.7"
ALL = OWN, OTHER_HOST, NO_HOST, LINK_LOCAL, OWN_V6, OTHER_HOST_V6, NO_HOST_V6


@pytest.fixture
def guarded(make_host, api):
    """A host on a LAN. The computer at the other end has a pool's addresses, and others."""
    with (
        neighbour_host("uplink", f"{OWN}/24", f"{NO_HOST}/24") as there,
        services(),
        services(there),
    ):
        sh("ip", "addr", "add", f"{OWN_V6}/64", "dev", "uplink", "nodad")
        sh("ip", "route", "add", LINK_LOCAL, "dev", "uplink")
        for address in (f"{OTHER_HOST}/24", f"{LINK_LOCAL}/32"):
            sh(*there, "ip", "addr", "add", address, "dev", "eth0")
        for address in (OTHER_HOST_V6, NO_HOST_V6):
            sh(*there, "ip", "addr", "add", f"{address}/64", "dev", "eth0", "nodad")
        other = unique("other")
        told = {"poollet.dev/peer": f'{{"addresses": ["{OTHER_HOST_V6}"]}}'}
        api.put("MachinePool", other, {"annotations": told})
        addresses = [{"type": "InternalIP", "address": OTHER_HOST}]
        api.patch("MachinePool", other, status={"addresses": addresses})
        try:
            yield make_host(
                allowed_network_plugins="bridge,providernet", open_host_ports=OPENED
            ).start()
        finally:
            api.delete("MachinePool", other)


def test_an_isolated_guest_gets_out_and_reaches_no_host(guarded, api):
    guest = guarded.boot("web", nics=[api.nic("eth0", "10.0.0.5")])
    await_address(guest, "10.0.2.15")
    eventually(lambda: "fec0" in (said := guest.run("ip -6 addr")) and "tentative" not in said)
    loopback = "10.0.2.2", "fec0::2"
    assert served_at(guest.run, *loopback, *ALL) == [NO_HOST, NO_HOST_V6]
    opened = served_at(guest.run, *loopback, *ALL, port=OPENED)
    assert set(opened) == {*loopback, *ALL} - {LINK_LOCAL}
    assert [answers_by_udp(guest.run, each) for each in ("10.0.2.2", NO_HOST)] == [False, True]

    sh("nft", "delete table inet poollet-guests")  # as a reload of the host's firewall does
    eventually(lambda: "poollet-guests" in sh("nft", "list", "tables", "inet"))
    assert served_at(guest.run, "10.0.2.2") == []


def test_a_guest_on_a_bridge_reaches_only_dhcp_and_dns_and_answers_for_no_other(guarded, api, virt):
    settings = {"poollet.dev/plugin": "bridge", "poollet.dev/nat": "true"}
    settings["poollet.dev/subnets"] = "10.1.0.0/24,fd00:1::/64"
    api.put("Network", "net", {"annotations": settings})
    provided = {"annotations": {"poollet.dev/plugin": "providernet"}}
    api.put("Network", "provided", provided, spec={"providerID": "own"})
    virt.connection.networkCreateXML(
        "<network><name>own</name><ip address='10.9.0.1' prefix='24'>"
        "<dhcp><range start='10.9.0.50' end='10.9.0.50'/></dhcp></ip></network>"
    )
    nics = [api.nic("a", "10.1.0.5", "fd00:1::9"), api.nic("b", "10.9.0.5", network="provided")]
    guest = guarded.boot("web", nics=nics)
    for address in ("10.1.0.5", "10.9.0.50"):
        await_address(guest, address)
    assert get_ipv6(guest) == "fd00:1::9/64"
    guest.run("ip -6 route add 2001:db8::/64 via fd00:1::1")
    gateways = "10.1.0.1", "fd00:1::1", "10.9.0.1"
    eventually(lambda: served_at(guest.run, NO_HOST_V6))
    assert served_at(guest.run, *gateways, *ALL) == [NO_HOST, NO_HOST_V6]
    opened = served_at(guest.run, *gateways, *ALL, port=OPENED)
    assert set(opened) == {*gateways, *ALL} - {LINK_LOCAL}
    assert [answers_by_udp(guest.run, each) for each in ("10.1.0.1", NO_HOST)] == [False, True]
    assert "10.1.0.5" in guest.run("nslookup -type=a web 10.1.0.1")
    assert all(map(pings, ("10.1.0.5", "fd00:1::9", "10.9.0.50")))

    # A router also answers for its subnet's first address, which is here another's.
    guest.run("echo 1 >/proc/sys/net/ipv6/conf/all/forwarding; ip addr del fd00:1::9/64 dev eth0")
    guest.run("echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip addr add fd00:1::9/126 dev eth0")
    guest.run("ip -6 route add fd00:1::/64 dev eth0")

    def is_believed():
        with socket.socket(socket.AF_INET6) as probe:
            probe.settimeout(2)
            probe.connect_ex(("fd00:1::8", CLOSED))
        return "lladdr" in sh("ip", "neigh", "show", "fd00:1::8")

    assert pings("fd00:1::9")
    assert not is_believed()
    guarded.kill()
    sh("nft", "delete table bridge poollet-guests")
    eventually(is_believed)
