"""poollet doctor: checks of libvirt, the host and the cluster, each with its remedy."""

import os
from collections.abc import Callable
from typing import Any

from iri.base.errors import Fatal
from iri.runtime.options import RuntimeOptions
from poollet.doctor.cluster import check_cluster
from poollet.doctor.finding import Finding
from poollet.doctor.host import check_host, check_ports
from poollet.doctor.virtualization import check_libvirt
from poollet.options import (
    AgentOptions,
    ClientOptions,
    MonitoringOptions,
    RunOptions,
    joined_kubeconfig,
)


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
        "--streaming-address": None if how.machine_runtime_endpoint else runtime.streaming_address,
    }
    try:
        ports["--address"] = get(AgentOptions).address
    except Fatal as error:
        findings.append(Finding("fault", "options", str(error), "set it in the config file"))
    if not how.machine_runtime_endpoint:
        findings += [each async for each in check_libvirt(runtime)]
        findings += check_host(runtime)
    findings += check_ports(runtime, ports)
    if not how.standalone:
        joined = joined_kubeconfig(how) if os.path.exists(joined_kubeconfig(how)) else None
        findings += [each async for each in check_cluster(get(ClientOptions).kubeconfig or joined)]
    return findings
