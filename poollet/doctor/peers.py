"""Checks of the host among others: its tunnels, and what its credentials open."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from poollet.api.compute import MachinePool
from poollet.api.networks.chassis import GATEWAY, chassis_of
from poollet.api.networks.peers import peer_of
from poollet.base.errors import Fatal
from poollet.credentials.connect import connect
from poollet.doctor.finding import Finding, judge
from poollet.doctor.firewall import find_program
from poollet.kube.errors import ApiError
from poollet.options import AgentOptions


async def check_peers(kubeconfig: Path | None, options: AgentOptions) -> AsyncIterator[Finding]:
    with contextlib.suppress(Fatal, ApiError):  # another check tells
        async with connect(kubeconfig) as kube:
            pools, _ = await kube.list(MachinePool)
        own = next((each for each in pools if each.name == options.pool_name), None)
        if any(each is not own for each in pools):
            yield _encryption(own, pools, options)
        if own and (chassis := chassis_of(own)) and chassis.is_gateway:
            problem = "it has an uplink, but nobody has made it a gateway"
            yield judge(
                "OVN's gateway",
                "this host is one",
                "" if own.metadata.labels.get(GATEWAY) == "true" else problem,
                f"kubectl label machinepool {own.name} {GATEWAY}=true",
            )


def _encryption(
    own: MachinePool | None, pools: list[MachinePool], options: AgentOptions
) -> Finding:
    what = "tunnels"
    if not options.tunnel_encryption:
        return Finding("warning", what, "are in the clear", "remove --no-tunnel-encryption")
    if not find_program("wg"):
        problem = "wg can't be found, without which guests on other hosts are out of reach"
        return Finding("fault", what, problem, "apt-get install wireguard-tools")
    if own and (problem := peer_of(own).problem):
        return Finding("fault", what, problem, "use a kernel with WireGuard and IPv6")
    if own and peer_of(own).is_upgrading:
        behind = ", ".join(each.name for each in pools if peer_of(each).is_upgrading)
        problem = f"may be in the clear until these pools have changed over: {behind}"
        return Finding("warning", what, problem, "upgrade each, and open 20254/udp between them")
    if clear := [
        each.name for each in pools if each.has_our_runtime and peer_of(each).allows_clear
    ]:
        problem = f"this host encrypts, so it may have none to {', '.join(clear)}"
        return Finding("warning", what, problem, "see `poollet doctor` there")
    return Finding("ok", what, "are encrypted by WireGuard")
