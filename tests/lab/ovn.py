"""OVN on the userspace datapath, with what an operator would have set up on each host."""

import asyncio
import contextlib
import ipaddress
import json
import os
import shutil
import threading
from pathlib import Path

from iri.keys import WIREGUARD_LINK
from poollet.agent.peers import wireguard
from poollet.api.networks.chassis import GATEWAY
from poollet.controlplane.ovn import Central
from tests.lab.base import eventually, neighbour_host, process, sh

OUTSIDE = "203.0.113.1"  # the gateway of the public addresses
OUTSIDE_V6 = "2001:db8:113::1"
ON_OVN = {"poollet.dev/plugin": "ovn"}
# As its service does. The userspace datapath of 3.1.0 now and then aborts at a balancer's NAT.
_AGAIN_AFTER_A_CRASH = 'until setpriv --pdeathsig KILL "$@"; do sleep 1; done'


def _without_offloads(link, there=()):
    sh(*there, "ethtool", "-K", link, "tx", "off", "rx", "off")


def _unpacked(program, path):
    return Path(shutil.which(program)).parents[2] / path


@contextlib.contextmanager
def outside():
    """A second LAN, for tunnels and public addresses. Gives the prefix to run commands on it."""
    sh("ip", "link", "add", "wan", "up", "type", "bridge")
    try:
        with neighbour_host("wan0", None, f"{OUTSIDE}/24") as there:
            sh("ip", "link", "set", "wan0", "master", "wan")
            sh(*there, "ip", "addr", "add", f"{OUTSIDE_V6}/64", "dev", "eth0", "nodad")
            _without_offloads("eth0", there)
            yield there
    finally:
        sh("ip", "link", "del", "wan")


class Switch:
    """Open vSwitch and ovn-controller, as the distribution's services would run them."""

    def __init__(self, folder, there, stack):
        self.folder, self.there, self._stack = folder, there, stack
        folder.mkdir(parents=True, exist_ok=True)
        places = ("OVS_RUNDIR", "OVN_RUNDIR", "OVS_SYSCONFDIR", "OVN_SYSCONFDIR", "OVS_LOGDIR")
        self.places = dict.fromkeys(places, str(folder))
        schema = _unpacked("ovs-vsctl", "usr/share/openvswitch/vswitch.ovsschema")
        sh("ovsdb-tool", "create", folder / "conf.db", schema)
        self._start("ovsdb-server", folder / "conf.db", f"--remote=punix:{folder}/db.sock")
        userspace = "external_ids:ovn-bridge-datapath-type=netdev"
        self.vsctl("--retry", "--no-wait", "init", "--", "set", "Open_vSwitch", ".", userspace)
        daemon = _unpacked("ovs-vsctl", "usr/lib/openvswitch-switch/ovs-vswitchd")
        self._start(daemon, "--pidfile", by=("sh", "-c", _AGAIN_AFTER_A_CRASH, "sh"))
        self._start("ovn-controller", "--pidfile")

    def _start(self, *command, by=()):
        log = self.folder / f"{Path(command[0]).name}.log"
        started = process(
            *self.there, *by, *command, "-vsyslog:off", log=log, env=os.environ | self.places
        )
        return self._stack.enter_context(started)

    def run(self, *command):
        return sh(*self.there, *command, env=os.environ | self.places)

    def vsctl(self, *arguments):
        return self.run("ovs-vsctl", "--timeout=60", *arguments)

    def add_bridge(self, name, link):
        userspace = "set", "Bridge", name, "datapath_type=netdev"
        self.vsctl("add-br", name, "--", *userspace, "--", "add-port", name, link)
        self.run("ip", "link", "set", name, "up")

    @property
    def warnings(self):
        lines = (self.folder / "ovn-controller.log").read_text().splitlines()
        return "\n".join(line for line in lines if "|INFO|" not in line)


def add_switch(site, stack):
    """Its libvirt finds the switch in the usual place."""
    number = site.pool[-1]
    switch = site.switch = Switch(site.virt.folder / "run/openvswitch", site.there, stack)
    site.environment |= switch.places
    site.tunnel_address = f"203.0.113.1{number}"
    site.flags["ovn_tunnel_address"] = site.tunnel_address
    holder = site.there[1].split("/")[2]
    sh("ip", "link", "add", f"wan{number}", "up", "type", "veth", "peer", "eth1", "netns", holder)
    sh("ip", "link", "set", f"wan{number}", "master", "wan")
    _without_offloads(f"wan{number}")
    switch.run("ip", "link", "set", "eth1", "up", "arp", "off")
    switch.add_bridge("br-ex", "eth1")
    switch.run("ip", "addr", "add", f"{site.tunnel_address}/24", "dev", "br-ex")


def lead_to_wireguard(site):
    """The userspace datapath sends tunnels past the kernel's routes.

    So a bridge of their own hands them to the kernel, and takes them back from wireguard-go.
    """
    switch, address = site.switch, wireguard.address_of(site.pool)
    switch.run("ip", "link", "add", "kernel", "up", "type", "veth", "peer", "ovs")
    switch.run("ip", "link", "set", "ovs", "up")
    switch.add_bridge("br-wg", "ovs")
    switch.run("ip", "addr", "add", f"{address}/64", "dev", "br-wg", "nodad", "noprefixroute")
    switch.run("sysctl", "net.ipv6.conf.all.forwarding=1")
    mac = {
        link["ifname"]: link.get("address") for link in json.loads(switch.run("ip", "-j", "link"))
    }
    switch.run("ip", "neigh", "add", "fe80::2", "lladdr", mac["br-wg"], "dev", "kernel")
    switch.run(
        "nft",
        f"table netdev lab {{ chain back {{ type filter hook ingress device {WIREGUARD_LINK} "
        "priority 0; udp dport 6081 fwd ip6 to fe80::2 device kernel; }; }",
    )
    beside_it = ipaddress.ip_address(address) + 1  # the switch picks its source by the gateway
    add_route = "ovs-appctl", "ovs/route/add", "fd70:6f6f:6c65::/48", "br-wg", beside_it
    eventually(lambda: f"{address}/128 dev br-wg" in switch.run("ovs-appctl", "ovs/route/show"))
    switch.run(*add_route)
    switch.run("ovs-appctl", "tnl/neigh/aging", "3600")
    switch.run("ovs-appctl", "tnl/neigh/set", "br-wg", beside_it, mac["kernel"])


def nbctl(northbound, *arguments):
    return sh("ovn-nbctl", f"--db={northbound}", "--timeout=120", *arguments)


def network(api, name, subnet, annotations=None, **spec):
    api.put("Prefix", name, spec={"prefix": subnet})
    return api.put("Network", name, {"annotations": ON_OVN | (annotations or {})}, spec=spec)


def public_range(api, prefix="203.0.113.128/25", subnet="203.0.113.0/24", name="public"):
    metadata = {
        "labels": {"poollet.dev/public": "true"},
        "annotations": {"poollet.dev/subnets": subnet},
    }
    api.inside("poollet-system").put("Prefix", name, metadata, spec={"prefix": prefix})


def policy(api, name, selected, network="net", **spec):
    spec |= {"networkRef": {"name": network}, "networkInterfaceSelector": {"matchLabels": selected}}
    return api.put("NetworkPolicy", name, spec=spec)


def paper_port(api, name, address, pool="paper", labels=None, network="net", is_plugged=True):
    """A Machine and its NIC, as an agent would have left them. Gives the port's name."""
    entry = {"name": "eth0", "networkInterfaceRef": {"name": name}}
    spec = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": pool}}
    uid = api.put("Machine", name, spec=spec | {"networkInterfaces": [entry]})["metadata"]["uid"]
    nic = {
        "networkRef": {"name": network},
        "ips": [{"value": address}],
        "machineRef": {"name": name, "uid": uid},
    }
    if is_plugged:
        nic["providerID"] = f"ovn://02:{bytes.fromhex(uid[-10:]).hex(':')}"
    return api.put("NetworkInterface", name, {"labels": labels or {}}, spec=nic)["metadata"]["uid"]


def paper_gateway(api, name="paper"):
    chassis = {"name": name, "address": "192.0.2.9", "isGateway": True}
    notes, labels = {"poollet.dev/chassis": json.dumps(chassis)}, {GATEWAY: "true"}
    api.put("MachinePool", name, {"annotations": notes, "labels": labels})


@contextlib.contextmanager
def central(folder, authority, address):
    """The daemons of `--standalone-ovn`, without a host around them."""
    (keys := folder / "keys").mkdir(parents=True)
    (keys / "ca.crt").write_bytes(authority.certificate_pem)
    authority.issue("ovn", hosts=[address]).save(keys / "api.pem")
    daemons = Central(folder / "ovn", keys, address, address)
    is_up, is_over = threading.Event(), threading.Event()

    async def run():
        async with daemons.running():
            is_up.set()
            await asyncio.to_thread(is_over.wait)

    thread = threading.Thread(target=lambda: asyncio.run(run()))
    thread.start()
    try:
        eventually(is_up.is_set)
        yield daemons
    finally:
        is_over.set()
        thread.join()


@contextlib.contextmanager
def capture(folder, link, *what):
    """Gives a function that has all bytes so far."""
    path, log = folder / f"{link}.pcap", folder / f"{link}.log"
    log.unlink(missing_ok=True)
    command = "tcpdump", "-Z", "root", "--immediate-mode", "-U", "-i", link, "-w", path, *what
    with process(*command, log=log):
        eventually(lambda: "listening" in log.read_text())
        yield path.read_bytes
