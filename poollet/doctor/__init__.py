"""poollet doctor: checks of libvirt, the host and the cluster, each with its remedy."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from poollet.agent.pool.addresses import pool_addresses
from poollet.api.networks.chassis import Settings
from poollet.api.networks.peers import WIREGUARD_PORT
from poollet.base.errors import Fatal
from poollet.base.options import Endpoint
from poollet.doctor.cluster import check_cluster, check_offsite_backups, published_ovn_settings
from poollet.doctor.finding import Finding
from poollet.doctor.firewall import Port, check_firewall
from poollet.doctor.host import check_host, check_ports
from poollet.doctor.peers import check_peers
from poollet.doctor.virtualization import check_libvirt
from poollet.options import (
    ETCD_PEER_PORT,
    ETCD_PORT,
    NORTHBOUND_PORT,
    QUOTA_PORT,
    AgentOptions,
    BackupOptions,
    ChassisOptions,
    ClientOptions,
    MonitoringOptions,
    OvnOptions,
    RunOptions,
    joined_kubeconfig,
)
from poollet.runtime.options import RuntimeOptions


async def examine(get: Callable[[type[Any]], Any]) -> list[Finding]:
    """`get` gives the options of a class."""
    runtime: RuntimeOptions = get(RuntimeOptions)
    how: RunOptions = get(RunOptions)
    monitoring: MonitoringOptions = get(MonitoringOptions)
    findings = []
    ports = {
        "--health-probe-bind-address": monitoring.health_probe_bind_address,
        "--metrics-bind-address": monitoring.metrics_bind_address,
        "--standalone-address": how.standalone_address if how.standalone else None,
        "--standalone-metrics-address": how.standalone_metrics_address if how.standalone else None,
        "--standalone-ui-address": how.standalone_ui_address if how.standalone else None,
        "--streaming-address": None if how.machine_runtime_endpoint else runtime.streaming_address,
    }
    address = ""
    try:
        ports["--address"] = get(AgentOptions).address
        known = pool_addresses(get(AgentOptions))
        address = next((each.address for each in known if each.type == "InternalIP"), "")
    except Fatal as error:
        findings.append(Finding("fault", "options", str(error), "set it in the config file"))
    if not how.machine_runtime_endpoint:
        findings += [each async for each in check_libvirt(runtime)]
        findings += check_host(runtime)
    findings += check_ports(runtime, ports)
    joined = joined_kubeconfig(how) if os.path.exists(joined_kubeconfig(how)) else None
    kubeconfig = get(ClientOptions).kubeconfig or joined
    public = _public_ports(ports, runtime, how)
    if ovn := await _ovn_settings(how, get(OvnOptions), kubeconfig):
        from poollet.doctor.ovn import check_ovn, ovn_ports

        is_central = how.standalone and how.standalone_ovn
        checks = check_ovn(ovn, get(ChassisOptions), is_central=is_central)
        findings += [each async for each in checks]
        if public:
            public += ovn_ports(ovn, is_central=is_central)
    elif get(ChassisOptions) != ChassisOptions():
        problem = "the --ovn- options have no effect, since the cluster has no OVN"
        findings.append(Finding("warning", "options", problem, "remove them"))
    public = list(dict.fromkeys(public))
    findings += check_firewall(public, bridges="bridge" in runtime.network_plugins, address=address)
    if address and not how.machine_runtime_endpoint:
        access = how.state_dir / "kubeconfig" if how.standalone else kubeconfig
        findings += [each async for each in check_peers(access, get(AgentOptions))]
    of_the_api = (
        check_offsite_backups(get(BackupOptions)) if how.standalone else check_cluster(kubeconfig)
    )
    findings += [each async for each in of_the_api]
    return findings


async def _ovn_settings(
    how: RunOptions, ovn: OvnOptions, kubeconfig: Path | None
) -> Settings | None:
    """None unless the cluster has OVN."""
    published = await published_ovn_settings(
        how.state_dir / "kubeconfig" if how.standalone else kubeconfig
    )
    if published or not how.standalone:
        return published
    if not (how.standalone_ovn or ovn.ovn_northbound):
        return None
    southbound = "its own" if how.standalone_ovn else ovn.ovn_southbound
    return Settings(southbound=southbound, is_encrypted=ovn.ovn_encryption)


def _public_ports(
    listening: Mapping[str, Endpoint | None], runtime: RuntimeOptions, how: RunOptions
) -> list[Port]:
    """Those that other hosts use. A standalone host with its API on loopback has none."""
    if how.standalone and how.standalone_address.is_loopback:
        return []
    served = map(listening.get, ("--standalone-address", "--standalone-ui-address", "--address"))
    ports = [Port(each.port, "tcp") for each in served if each and not each.is_loopback]
    if runtime.migration_address.port and not how.machine_runtime_endpoint:
        ports.append(Port(runtime.migration_address.port, "tcp"))
    if os.path.exists(how.membership_file):
        own = ETCD_PORT, ETCD_PEER_PORT, QUOTA_PORT, *([NORTHBOUND_PORT] * how.standalone_ovn)
        ports += [Port(each, "tcp") for each in own]
    if runtime.tunnel_port:
        ports += [Port(runtime.tunnel_port, "udp"), Port(WIREGUARD_PORT, "udp")]
    return ports
