import hashlib
import socket
import uuid

import pytest

from poollet.api.compute import POOLS_GROUP
from poollet.api.networks.networking import ApinetInterface
from poollet.manifests.crds import crd
from poollet.manifests.rbac import allow, granted, group
from tests.lab.base import eventually, neighbour_host, sh

APINET = "core.apinet.ironcore.dev/v1alpha1"


def await_address(guest, address):
    eventually(lambda: f"has address {address}" in guest.serial_log)


def get_ipv6(guest):
    """By DHCPv6, with a real client."""
    script = "#!/bin/sh\\n[ -z $new_ip6_address ] || ip addr add $new_ip6_address/64 dev eth0\\n"
    guest.run(f"printf '{script}' >/tmp/s; chmod +x /tmp/s; touch /tmp/l")
    eventually(lambda: "tentative" not in guest.run("ip -6 addr show eth0"))
    guest.run("dhclient -6 -1 -sf /tmp/s -lf /tmp/l eth0")
    eventually(lambda: "tentative" not in guest.run("ip -6 addr show eth0"))
    return guest.run("ip -6 -o addr show eth0 | awk '/global/ {print $4}'")


def pings(address):
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.settimeout(3)
        try:
            probe.connect((address, 9))
        except ConnectionRefusedError:
            return True
        except OSError:
            return False


@pytest.fixture
def bridged(make_host):
    return make_host(network_interface_plugin_name="bridge").start()


def test_an_isolated_nic_is_plugged_and_unplugged_with_one_mac(host, api):
    guest, nic = host.boot("web"), api.nic("eth0", "10.0.0.5")
    macs = set()
    for _ in range(2):
        host.edit("web", networkInterfaces=[nic])
        api.await_devices("web", "root", "eth0")
        eventually(lambda: "10.0.2.15" in guest.run("ip addr"))
        macs.add(guest.run("cat /sys/class/net/eth0/address"))
        assert api.get("NetworkInterface", "eth0")["spec"]["machineRef"]["name"] == "web"
        host.edit("web", networkInterfaces=[])
        eventually(lambda: "machineRef" not in api.get("NetworkInterface", "eth0")["spec"])
        assert guest.run("ls /sys/class/net | cat") == "lo"
    assert len(macs) == 1


def test_providernet_uses_the_libvirt_network_of_the_provider_id(make_host, api, virt):
    host = make_host(network_interface_plugin_name="providernet").start()
    host.machine("web", nics=[api.nic("eth0", "10.9.0.5", provider_id="lan")])
    api.await_condition("web", "the libvirt network 'lan' is missing")
    virt.connection.networkCreateXML(
        "<network><name>lan</name><ip address='10.9.0.1' prefix='24'>"
        "<dhcp><range start='10.9.0.50' end='10.9.0.50'/></dhcp></ip></network>"
    )
    await_address(host.guest("web"), "10.9.0.50")
    assert pings("10.9.0.50")


def test_apinet_hands_the_nic_over_and_takes_the_tap_that_it_gets(make_host, api, cluster):
    api.apply(crd(ApinetInterface, {}))
    rules = [allow("get list watch create patch delete", ApinetInterface)]
    for manifest in granted("apinet", rules, [group(POOLS_GROUP)]):
        api.apply(manifest)
    eventually(lambda: api.send("GET", api.url("NetworkInterface", "", APINET)))
    host = make_host(apinet_node_name="node-1").start()
    guest = host.boot("web", guestConfig={"hostname": "shop"})
    network_id = f"ironcore-net://{api.namespace}/blue/42/{uuid.uuid4()}"
    host.edit("web", networkInterfaces=[api.nic("eth0", "10.8.0.5", provider_id=network_id)])

    (theirs,) = eventually(lambda: api.list("NetworkInterface", APINET))
    name = theirs["metadata"]["name"]
    digest = hashlib.sha256(bytes(16) + f"{guest.id}/eth0".encode()).digest()
    assert name == str(uuid.UUID(bytes=digest[:16], version=5))
    assert theirs["metadata"]["labels"] == {"libvirt-provider.ironcore.dev/machine-id": guest.id}
    assert theirs["spec"] == {
        "nodeRef": {"name": "node-1"},
        "networkRef": {"name": "blue"},
        "ips": ["10.8.0.5"],
        "hostname": "shop",
    }
    api.await_condition("web", "has not made", "NetworkInterfacesReady")

    sh("ip", "link", "add", "port0", "up", "type", "veth", "peer", "name", "fabric0")
    try:
        sh("ip", "addr", "add", "10.8.0.1/24", "dev", "fabric0")
        sh("ip", "link", "set", "fabric0", "up")
        ready = {"state": "Ready", "tapDevice": {"name": "port0"}}
        api.patch("NetworkInterface", name, APINET, status=ready)
        handle = f"ironcore-net://{api.namespace}/{name}/node-1/{theirs['metadata']['uid']}"
        eventually(lambda: api.get("NetworkInterface", "eth0")["spec"]["providerID"] == handle)
        eventually(lambda: "eth0" in guest.run("ls /sys/class/net"))
        guest.run("ip link set eth0 up; ip addr add 10.8.0.5/24 dev eth0")
        eventually(lambda: guest.reaches("10.8.0.1"))
        host.edit("web", networkInterfaces=[])
        eventually(lambda: api.list("NetworkInterface", APINET) == [])
    finally:
        sh("ip", "link", "del", "port0")


def test_a_bridge_joins_one_network_and_keeps_others_and_liars_out(bridged, api, virt):
    blue = {"network": "blue", "subnets": "10.1.0.0/24, 10.1.8.0/22 fd00:1::/64"}
    bridged.machine("a", nics=[api.nic("a", "10.1.0.5", "fd00:1::5", **blue)])
    named = {"guestConfig": {"hostname": "shop"}}
    bridged.machine("b", nics=[api.nic("b", "10.1.9.6", "fd00:1::6", **blue)], **named)
    bridged.machine("c", nics=[api.nic("c", "10.2.0.7", network="red")])
    a, b, c = (bridged.guest(name).await_boot() for name in "abc")
    for guest, address in ((a, "10.1.0.5"), (b, "10.1.9.6"), (c, "10.2.0.7")):
        await_address(guest, address)
        assert pings(address)
    assert (a.run("hostname"), b.run("hostname")) == ("a", "shop")
    assert "default via 10.1.8.1" in b.run("ip route")
    assert (get_ipv6(a), get_ipv6(b)) == ("fd00:1::5/64", "fd00:1::6/64")
    assert pings("fd00:1::5")

    sh("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
    assert a.reaches("10.1.9.6")
    assert a.reaches("fd00:1::6")
    assert not a.reaches("10.2.0.7")
    assert not c.reaches("10.1.0.5")
    a.run("ip addr add 10.1.0.99/24 dev eth0; ip addr add fd00:1::99/64 dev eth0")
    eventually(lambda: "tentative" not in a.run("ip -6 addr show eth0"))
    assert a.reaches("10.1.0.1", "-I 10.1.0.5")
    assert not a.reaches("10.1.0.1", "-I 10.1.0.99")
    assert not a.reaches("fd00:1::6", "-I fd00:1::99")
    a.run("ip link set eth0 address 02:00:00:00:00:01")
    assert not a.reaches("10.1.0.1")

    for name, networks_left in (("c", 1), ("a", 1), ("b", 0)):
        api.delete("Machine", name)
        api.await_gone("Machine", name)
        assert len(virt.connection.listAllNetworks()) == networks_left
    assert virt.connection.listAllNWFilters() == []


@pytest.mark.slow
def test_an_address_can_change_and_pass_to_another_guest_at_once(bridged, api):
    a = bridged.boot("a", nics=[api.nic("a", "10.1.0.5")])
    b = bridged.boot("b", nics=[api.nic("b", "10.1.0.6")])
    await_address(a, "10.1.0.5")
    await_address(b, "10.1.0.6")
    bridged.edit("a", networkInterfaces=[])
    api.await_devices("a", "root")
    api.patch("NetworkInterface", "b", spec={"ips": [{"value": "10.1.0.5"}]})
    await_address(b, "10.1.0.5")
    bridged.edit("a", networkInterfaces=[api.nic("a", "10.1.0.7")])
    await_address(a, "10.1.0.7")
    assert a.reaches("10.1.0.5")


def test_nat_lets_guests_out_only_when_it_is_asked_for(make_host, api):
    with neighbour_host("uplink", "192.0.2.1/24", "192.0.2.2/24"):
        reached = {}
        for number, nat in enumerate(("true", "false")):
            host = make_host(network_interface_plugin_name="bridge", bridge_nat=nat).start()
            guest = host.boot(nat, nics=[api.nic(nat, f"10.{number}.0.5", network=nat)])
            await_address(guest, f"10.{number}.0.5")
            reached[nat] = guest.reaches("192.0.2.2")
        assert reached == {"true": True, "false": False}


def test_addresses_that_cannot_work_are_refused_with_the_cause(bridged, api):
    bridged.machine("first", nics=[api.nic("first", "10.1.0.5", network="blue")], power="Off")
    api.await_devices("first", "root", "first")
    sh("ip", "route", "add", "blackhole", "172.20.0.0/16")
    try:
        for name, address, network, cause in [
            ("twin", "10.1.0.5", "blue", "another NIC of its Network already has 10.1.0.5"),
            ("gateway", "10.1.0.1", "blue", "10.1.0.1 is the gateway"),
            ("outside", "10.3.0.5", "blue", "outside the subnets with which its Network runs"),
            ("overlap", "10.1.0.9", "red", "overlaps 10.1.0.0/24, of another Network"),
            ("shadow", "172.20.1.5", "green", "overlaps 172.20.0.0/16, of the host's route"),
            ("public", "198.51.100.5", "white", "outside the host's --bridge-allowed-subnets"),
        ]:
            bridged.machine(name, nics=[api.nic(name, address, network=network)])
            api.await_condition(name, cause)
    finally:
        sh("ip", "route", "del", "172.20.0.0/16")
    assert "172.20.1.0" not in sh("ip", "route")


def test_a_second_agent_on_one_libvirt_does_not_get_the_first_ones_bridge(make_host, api, virt):
    first, second = (make_host(network_interface_plugin_name="bridge").start() for _ in range(2))
    first.idler("ours", nics=[api.nic("ours", "10.1.0.5")])
    api.await_state("ours", "Running")
    second.idler("theirs", nics=[api.nic("theirs", "10.1.0.6")])
    api.await_condition("theirs", "another poollet runs its Network's bridge")
    api.delete("Machine", "theirs")
    api.await_gone("Machine", "theirs")
    assert len(virt.connection.listNetworks()) == 1
