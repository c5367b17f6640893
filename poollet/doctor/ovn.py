"""Checks of the host as a chassis of OVN. They change nothing."""

from collections.abc import AsyncIterator

from iri.keys import WIREGUARD_LINK
from poollet import ovs
from poollet.api.networks.chassis import OUTSIDE, SOUTHBOUND_PORT, Settings
from poollet.api.networks.peers import WIREGUARD_PORT
from poollet.base.errors import Transient
from poollet.base.programs import output_of
from poollet.doctor.finding import Finding, judge
from poollet.doctor.firewall import Port, find_program
from poollet.options import ChassisOptions

_GENEVE_PORT = 6081


def ovn_ports(settings: Settings, *, is_central: bool) -> list[Port]:
    ports = [Port(_GENEVE_PORT, "udp")]
    if settings.wants_keys:
        ports.append(Port(WIREGUARD_PORT, "udp"))
    if is_central:
        ports.append(Port(SOUTHBOUND_PORT, "tcp"))
    return ports


async def check_ovn(
    settings: Settings, options: ChassisOptions, *, is_central: bool
) -> AsyncIterator[Finding]:
    needed = {"ovs-vsctl": "openvswitch-switch", "ovn-controller": "ovn-host"}
    if is_central:
        needed["ovn-northd"] = "ovn-central"
    if settings.wants_keys:
        needed["wg"] = "wireguard-tools"
    missing = {name: package for name, package in needed.items() if not find_program(name)}
    yield judge(
        "OVN's programs",
        "all are installed",
        f"{', '.join(missing)} can't be found" if missing else "",
        f"apt-get install {' '.join(sorted(set(missing.values())))}",
    )
    try:
        present = await ovs.settings()
    except Transient as error:
        yield Finding("fault", "Open vSwitch", str(error), "systemctl start openvswitch-switch")
        return
    yield await _connection(present, settings)
    if options.ovn_uplink_bridge:
        yield await _uplink(options.ovn_uplink_bridge)
    if settings.awaits_keys:
        problem = (
            f"waits for all hosts; so far these have it: {', '.join(settings.peers) or 'none'}"
        )
        yield Finding("warning", "OVN's encryption", problem, "upgrade the others, or delete them")
    elif settings.is_encrypted:
        yield await _encryption()
    if options.ovn_tunnel_address and not settings.southbound:
        problem = "--ovn-tunnel-address has no effect on a chassis that you set up"
        yield Finding("warning", "options", problem, "remove it")


async def _connection(present: dict[str, str], settings: Settings) -> Finding:
    remote = present.get("ovn-remote")
    if not remote:
        remedy = "start poollet, which does it" if settings.southbound else "set its ovn-remote"
        return Finding("warning", "OVN's chassis", "the host is not set up as one yet", remedy)
    if settings.southbound and ovs.MANAGED not in present:
        remedy = "if that OVN is unused: ovs-vsctl remove Open_vSwitch . external_ids ovn-remote"
        return Finding("fault", "OVN's chassis", f"it belongs to another OVN, at {remote}", remedy)
    try:
        output = await output_of(
            "ovn-appctl", "--timeout=5", "-t", "ovn-controller", "connection-status"
        )
    except Transient:
        return Finding(
            "fault", "OVN's chassis", "ovn-controller is not running", "systemctl start ovn-host"
        )
    problem = "" if output.strip() == b"connected" else f"it is not connected to {remote}"
    return judge("OVN's chassis", f"connected to {remote}", problem, "check the way there")


async def _uplink(bridge: str) -> Finding:
    ports = []
    if await ovs.find("Bridge", "name", f"name={ovs.quoted(bridge)}"):
        ports = (await ovs.vsctl("list-ports", bridge)).decode().split()
    links = [port for port in ports if not port.startswith(f"patch-{OUTSIDE}")]
    return judge(
        "OVN's uplink",
        f"{bridge}, by {', '.join(links)}",
        "" if links else f"Open vSwitch has no bridge {bridge} with a link to the outside",
        f"ovs-vsctl --may-exist add-br {bridge} -- add-port {bridge} LINK; "
        "the host's own addresses on LINK then stop working",
    )


async def _encryption() -> Finding:
    try:
        peers = (await output_of("wg", "show", WIREGUARD_LINK, "peers")).split()
    except Transient:
        remedy = "start poollet, on a kernel with WireGuard"
        return Finding("warning", "OVN's encryption", f"there is no link {WIREGUARD_LINK}", remedy)
    return Finding("ok", "OVN's encryption", f"WireGuard has {len(peers)} other hosts")
