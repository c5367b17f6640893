"""Guests on a bridge that the host already has, beside guests on other kinds of network."""

import select
import socket
import sys

import pytest

from tests.lab.base import eventually, neighbour_host, process, sh
from tests.lab.standalone import User

PROBED = {"annotations": {"poollet.dev/profile": "web"}}


@pytest.fixture
def office(folder):
    """A bridge, and on it a router that serves DHCP and HTTP. Gives what HTTP has logged."""
    # With a MAC of its own. One that follows its ports drops all neighbours when it changes.
    sh("ip", "link", "add", "br0", "up", "address", "02:00:00:00:00:01", "type", "bridge")
    sh("ip", "addr", "add", "192.168.50.2/24", "dev", "br0")
    try:
        with neighbour_host("uplink", None, "192.168.50.1/24") as there:
            sh("ip", "link", "set", "uplink", "master", "br0")
            leases = (
                "--dhcp-range=192.168.50.100,192.168.50.100",
                f"--dhcp-leasefile={folder}/leases",
            )
            dhcp = "dnsmasq", "--no-daemon", "--port=0", "--no-ping", "--conf-file=", *leases
            http = sys.executable, "-um", "http.server", "--directory", folder / "none", "80"
            with (
                process(*there, *dhcp, log=folder / "dhcp"),
                process(*there, *http, log=folder / "http"),
            ):
                yield lambda: (folder / "http").read_text()
    finally:
        sh("ip", "link", "del", "br0")


def network(api, name, **settings):
    annotations = {f"poollet.dev/{key}": value for key, value in settings.items()}
    api.put("Network", name, {"annotations": annotations})


def test_a_guest_gets_its_address_from_the_lan_if_the_operator_has_opened_that(
    make_host, api, office
):
    host = make_host().start()
    network(api, "office", plugin="lan", bridge="br0")
    network(api, "own", plugin="bridge")
    api.put("MachineProfile", "web", spec={"readinessProbe": {"http": {}}})
    nics = [api.nic("eth0", network="office"), api.nic("eth1", network="plain")]
    host.machine("web", nics=nics, metadata=PROBED)
    api.await_condition("web", f"--open-lan br0:{api.namespace}")
    host.stop()
    host.start(open_lan=f"br0:{api.namespace}")
    guest = host.guest("web").await_boot()
    eventually(lambda: "eth0 has address 192.168.50.100" in guest.serial_log)
    assert guest.reaches("192.168.50.1")
    assert guest.reaches("192.168.50.2")  # by which the host learns its address
    eventually(lambda: api.condition("web", "GuestReady")["status"] == "True")

    host.edit("web", networkInterfaces=[*nics, api.nic("eth2", "10.7.0.5", network="own")])
    eventually(lambda: "has address 10.7.0.5" in guest.serial_log)
    kinds = [each.get("type") for each in guest.xml.findall("devices/interface")]
    assert kinds == ["bridge", "user", "network"]

    guest.run("ip link set eth0 down address 02:00:00:00:00:99 up; ip neigh flush all")
    assert not guest.reaches("192.168.50.1", "-Ieth0")


def test_a_probe_reaches_no_one_but_its_own_guest(make_host, api, office):
    others = {"router": "192.168.50.1", "host": "192.168.50.2", "pinned": "192.168.50.9"}
    host = make_host(open_lan="br0:*").start()
    network(api, "office", plugin="lan", bridge="br0", subnets="192.168.50.0/24")
    api.put("MachineProfile", "web", spec={"readinessProbe": {"http": {}}})
    sh("ip", "neigh", "add", "192.168.50.9", "lladdr", "02:00:00:00:00:09", "dev", "br0")
    with socket.create_server(("192.168.50.2", 80)) as on_the_host:
        for name, address in others.items():
            host.idler(name, nics=[api.nic(name, address, network="office")], metadata=PROBED)
            api.await_condition(name, "does not answer at any address", "GuestReady")
        assert select.select([on_the_host], [], [], 0)[0] == []
    assert "GET" not in office()
    assert "PERMANENT" in sh("ip", "neigh", "show", "192.168.50.9")


def test_ssh_says_at_once_that_no_address_is_known(make_host, api, office, cluster):
    host = make_host(open_lan="br0:*").start()
    network(api, "office", plugin="lan", bridge="br0")
    host.idler("mute", nics=[api.nic("eth0", network="office")])
    api.await_state("mute", "Running")
    user = User(host.state_dir.parent, cluster.kubeconfig.read_text())
    assert "knows no address of the guest" in user.refused("ssh", f"{api.namespace}/mute")


def test_a_networks_settings_work_or_are_refused(make_host, api):
    host = make_host(network_interface_plugin_name="bridge", bridge_nat_on_request="false").start()
    causes = {
        "allows only bridge, lan": {"plugin": "isolated"},
        "which this host forbids": {"nat": "true"},
        "needs the plug-in lan": {"gateway": "10.0.0.1"},
        "must name a bridge": {"plugin": "lan"},
        "is in none of its Network's": {"plugin": "lan", "bridge": "br0"},
    }
    for number, (cause, settings) in enumerate(causes.items()):
        network(api, f"n{number}", **settings)
        host.idler(f"m{number}", nics=[api.nic(f"m{number}", "10.0.0.5", network=f"n{number}")])
        api.await_condition(f"m{number}", cause)
