"""The agent's options."""

import ipaddress
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from poollet.base.errors import Fatal
from poollet.base.options import Duration, Endpoint, StateOptions, option

RUNTIME_SOCKET = Path("/var/run/iri-machineprovider.sock")
# Between the members of the embedded control plane.
ETCD_PORT = 2379
ETCD_PEER_PORT = 2380
QUOTA_PORT = 20255
NORTHBOUND_PORT = 6641

_OVSDB_ADDRESS = re.compile(r"unix:/.+|(ssl|tcp):[-\w.:\[\]]+:\d+", re.ASCII)
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)


def _downward(subject: str, what: str) -> Mapping[str, str]:
    text = f"Gives the runtime a field of each {subject} as {what}."
    return option({}, "Downward API", text, metavar="NAME=PATH")


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """How a daemon logs."""

    log_format: Literal["text", "json"] = option("text", "General", "How logs are written.")
    log_level: Literal["debug", "info", "warning", "error"] = option(
        "info", "General", "The least that is logged."
    )


@dataclass(frozen=True, kw_only=True)
class ClientOptions:
    """How a daemon reaches the API."""

    kubeconfig: Path | None = option(
        None, "Kubernetes", "Else $KUBECONFIG, the pod's own credentials, or ~/.kube/config."
    )


@dataclass(frozen=True, kw_only=True)
class UserOptions:
    """How a command reaches the API."""

    kubeconfig: Path | None = option(
        None, "Kubernetes", "Else $KUBECONFIG, ~/.kube/config, or a standalone host's own."
    )


@dataclass(frozen=True, kw_only=True)
class AgentOptions(StateOptions):
    """What the pool's and the Machines' reconcilers go by. Each field is also a flag."""

    pool_name: str = option(
        "",
        "Pool",
        "This host's MachinePool; else the one that it joined as.",
        aliases=["machine-pool-name"],
    )
    provider_id: str = option("", "Pool", "The pool's provider ID; poollet://NAME if it has none.")
    topology_region_label: str = option("", "Pool", "The pool's topology.ironcore.dev/region.")
    topology_zone_label: str = option("", "Pool", "The pool's topology.ironcore.dev/zone.")
    address: Endpoint = option(Endpoint("", 20250), "Pool", "Where the pool serves HTTPS.")
    addresses_filename: Path | None = option(None, "Pool", "A file of the addresses to report.")
    addresses_ip_override: str = option("", "Pool", "The InternalIP to report.", metavar="IP")
    addresses_hostname_override: str = option("", "Pool", "The InternalDNS name to report.")
    tunnel_encryption: bool = option(
        True,
        "Networks",
        "Send bridges' traffic to other hosts only by WireGuard. All hosts need the same.",
    )
    watch_filter: str = option(
        "", "Pool", "Handle only Machines with this common.ironcore.dev/watch-filter label."
    )
    max_concurrent_reconciles: int = option(8, "Tuning", "Machines that are worked on at a time.")
    relist_period: Duration = option(5.0, "Tuning", "How often a runtime with no watch is polled.")
    heartbeat_interval: Duration = option(10.0, "Tuning", "How often the Lease is renewed.")
    heartbeat_lease_duration: Duration = option(40.0, "Tuning", "How long the Lease is good for.")
    heartbeat_status_timeout: Duration = option(
        5.0, "Tuning", "How long the runtime may take to answer before the pool is not Ready."
    )
    machine_downward_api_label: Mapping[str, str] = _downward("Machine", "a label")
    machine_downward_api_annotation: Mapping[str, str] = _downward("Machine", "an annotation")
    nic_downward_api_label: Mapping[str, str] = _downward("NIC", "a label")
    nic_downward_api_annotation: Mapping[str, str] = _downward("NIC", "an annotation")
    network_downward_api_label: Mapping[str, str] = _downward("Network", "a label")
    network_downward_api_annotation: Mapping[str, str] = _downward("Network", "an annotation")
    volume_downward_api_label: Mapping[str, str] = _downward("Volume", "a label")
    volume_downward_api_annotation: Mapping[str, str] = _downward("Volume", "an annotation")

    def __post_init__(self) -> None:
        from poollet.api import fieldpath
        from poollet.api.meta import DNS_NAME, ObjectMeta

        if not self.pool_name and os.path.exists(joined := joined_kubeconfig(self)):
            from poollet.credentials.joining import joined_as

            object.__setattr__(self, "pool_name", joined_as(joined))
        if not self.pool_name:
            raise Fatal("--pool-name is needed: the name of this host's MachinePool")
        if not DNS_NAME.fullmatch(self.pool_name):
            raise Fatal(f"--pool-name {self.pool_name!r}: use lower-case letters, digits, - and .")
        if self.heartbeat_lease_duration <= self.heartbeat_interval:
            raise Fatal("--heartbeat-lease-duration must be longer than --heartbeat-interval")
        for each in fields(self):
            flag = "--" + each.name.replace("_", "-")
            value = getattr(self, each.name)
            if isinstance(value, Mapping):
                try:
                    for path in value.values():
                        fieldpath.extract(ObjectMeta(), path)
                except ValueError as error:
                    raise Fatal(f"{flag}: {error}") from None
            elif flag.endswith(("-label", "-filter")) and not _LABEL_VALUE.fullmatch(value):
                raise Fatal(f"{flag}: {value!r} can't be the value of a label")


@dataclass(frozen=True, kw_only=True)
class LocalOptions(StateOptions):
    """How the runtime on this host is reached."""

    machine_runtime_endpoint: str = option(
        "",
        "General",
        "The socket of another IRI runtime, to be used in place of our own.",
        variable="IRI_MACHINE_RUNTIME_ENDPOINT",
        metavar="SOCKET",
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(LocalOptions):
    """Whether `poollet run` has a control plane of its own, and where that listens."""

    standalone: bool = option(False, "Kubernetes", "Also run an embedded control plane.")
    standalone_address: Endpoint = option(
        Endpoint("127.0.0.1", 6443), "Kubernetes", "Where the embedded API server listens."
    )
    standalone_ovn: bool = option(
        False, "OVN", "Also run OVN's central daemons. Each host then sets its chassis up."
    )
    standalone_ui_address: Endpoint | None = option(
        None, "Web console", "Where this host serves the web console to a team, over TLS."
    )
    standalone_ui_cert_dir: Path | None = option(
        None, "Web console", "A folder with its tls.crt and tls.key; else the API server's is used."
    )
    standalone_metrics_address: Endpoint | None = option(
        None, "Monitoring", "Where the embedded controller serves /metrics."
    )

    def __post_init__(self) -> None:
        """Joining and leaving the control plane overrule the config file."""
        if os.path.exists(self.membership_file):
            object.__setattr__(self, "standalone", True)
            if self.standalone_address.is_loopback:
                port = json.loads(self.membership_file.read_bytes())["api_port"]
                object.__setattr__(self, "standalone_address", Endpoint("", port))
        elif os.path.exists(self.removal_mark):
            object.__setattr__(self, "standalone", False)


@dataclass(frozen=True, kw_only=True)
class SocketOptions:
    """Where `poollet runtime` listens."""

    address: Path = option(RUNTIME_SOCKET, "General", "The socket on which IRI is served.")
    wait_for_agent: bool = option(
        False,
        "General",
        "After a host boot, start machines with remote volumes only once poollet's agent agrees.",
    )
    servers_health_check_address: Endpoint | None = option(
        Endpoint("", 8181), "Monitoring", "Where /healthz and /readyz are served; 0 for nowhere."
    )
    servers_metrics_address: Endpoint | None = option(
        None, "Monitoring", "Where /metrics is served, by plain HTTP and to anyone."
    )


@dataclass(frozen=True, kw_only=True)
class MonitoringOptions:
    """The health and metrics servers."""

    health_probe_bind_address: Endpoint | None = option(
        Endpoint("", 8081), "Monitoring", "Where /healthz and /readyz are served; 0 for nowhere."
    )
    metrics_bind_address: Endpoint | None = option(None, "Monitoring", "Where /metrics is served.")
    metrics_secure: bool = option(
        True, "Monitoring", "Serve metrics over TLS, to callers that Kubernetes allows."
    )
    metrics_cert_path: Path | None = option(
        None, "Monitoring", "A folder with a certificate for metrics; else the pool's is used."
    )
    metrics_cert_name: str = option("tls.crt", "Monitoring", "The certificate in that folder.")
    metrics_cert_key: str = option("tls.key", "Monitoring", "The key in that folder.")


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """The pool's server, which has consoles, logs and exports."""

    cert_dir: Path | None = option(
        None, "HTTPS server", "A folder with tls.crt and tls.key; else a certificate is made."
    )
    hostname_override: str = option("", "HTTPS server", "A further name for that certificate.")
    client_ca_file: Path | None = option(
        None, "HTTPS server", "Whose client certificates are accepted; else the API server's."
    )
    anonymous: bool = option(
        False, "HTTPS server", "Take callers without credentials for system:anonymous."
    )
    insecure_disable_auth: bool = option(False, "HTTPS server", "Let anyone open any console.")
    stream_creation_timeout: Duration = option(
        30.0, "HTTPS server", "How long the runtime may take to open a console."
    )
    stream_idle_timeout: Duration = option(
        4 * 3600.0, "HTTPS server", "After how long a silent connection to a console is closed."
    )


@dataclass(frozen=True, kw_only=True)
class IdentityOptions(ClientOptions):
    """How the pool gets and keeps its client certificate."""

    bootstrap_kubeconfig: Path | None = option(
        None, "Kubernetes", "Credentials with which to ask for the pool's client certificate."
    )
    bootstrap_as_node: bool = option(
        False, "Kubernetes", "In a pod: ask for that certificate by the pod's token, and renew it."
    )
    rotate_certificates: bool = option(False, "Kubernetes", "Renew that certificate in time.")
    kubeconfig_secret_name: str = option("", "Kubernetes", "Keep the kubeconfig in this Secret.")
    kubeconfig_secret_namespace: str = option("", "Kubernetes", "That Secret's; else the pod's.")


@dataclass(frozen=True, kw_only=True)
class ElectionOptions:
    """Leader election."""

    leader_elect: bool = option(False, "Kubernetes", "Act only while holding a leader's Lease.")
    leader_election_namespace: str = option("", "Kubernetes", "That Lease's; else the pod's.")
    leader_election_kubeconfig: Path | None = option(
        None, "Kubernetes", "For that Lease, if it is in another cluster."
    )


@dataclass(frozen=True, kw_only=True)
class ControllerOptions(ClientOptions, ElectionOptions, MonitoringOptions):
    """The options of `poollet controller`."""

    leader_elect: bool = option(True, "Kubernetes", "Act only while holding a leader's Lease.")
    health_probe_bind_address: Endpoint | None = option(
        Endpoint("", 8082), "Monitoring", "Where /healthz and /readyz are served; 0 for nowhere."
    )
    quota_address: Endpoint | None = option(
        None,
        "Kubernetes",
        "Where the API server asks us about quotas; else a free port on our route to it.",
    )


@dataclass(frozen=True, kw_only=True)
class OvnOptions:
    """The controller's. A standalone host passes them on to its own."""

    ovn_northbound: str = option(
        "",
        "OVN",
        "The northbound database of an OVN that you run.",
        metavar="unix:PATH|ssl:IP:PORT",
    )
    ovn_tls_dir: Path | None = option(
        None, "OVN", "A folder with ca.crt, tls.crt and tls.key for that database."
    )
    ovn_southbound: str = option(
        "",
        "OVN",
        "Has each host connect there by its pool's certificate. Else you set each chassis up.",
        metavar="ssl:IP:PORT",
    )
    ovn_encryption: bool = option(True, "OVN", "Send OVN's tunnels through WireGuard.")
    ovn_link_mtu: int = option(1500, "OVN", "The MTU of the links between hosts.")

    def __post_init__(self) -> None:
        for flag, given in {
            "northbound": self.ovn_northbound,
            "southbound": self.ovn_southbound,
        }.items():
            if given and not all(map(_OVSDB_ADDRESS.fullmatch, given.split(","))):
                raise Fatal(f"--ovn-{flag} {given[:80]!r} is not like ssl:192.0.2.1:6641")
        if "ssl:" in self.ovn_northbound and not self.ovn_tls_dir:
            raise Fatal("--ovn-northbound with ssl: needs --ovn-tls-dir")
        if self.guest_mtu < 1280 or self.ovn_link_mtu > 65000:
            raise Fatal("--ovn-link-mtu must leave guests at least 1280, and be at most 65000")

    def check_encryption(self) -> None:
        if self.ovn_encryption and not self.ovn_southbound:
            raise Fatal(
                "only with --ovn-southbound can poollet encrypt OVN's tunnels: give that, or use "
                "OVN's own IPsec and give --no-ovn-encryption"
            )

    @property
    def guest_mtu(self) -> int:
        """Geneve and WireGuard each take that much over IPv6."""
        return self.ovn_link_mtu - 78 - (80 if self.ovn_encryption else 0)


@dataclass(frozen=True, kw_only=True)
class ChassisOptions:
    """This host's part in OVN."""

    ovn_uplink_bridge: str = option(
        "",
        "OVN",
        "An Open vSwitch bridge of yours that leads outside, for a host that is to be a gateway.",
        metavar="BRIDGE",
    )
    ovn_tunnel_address: str = option(
        "", "OVN", "Where other hosts' tunnels reach this one; else its InternalIP.", metavar="IP"
    )

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[-\w.]{0,15}", self.ovn_uplink_bridge, re.ASCII):
            raise Fatal(f"--ovn-uplink-bridge {self.ovn_uplink_bridge[:80]!r} can't name a bridge")
        try:
            ipaddress.ip_address(self.ovn_tunnel_address or "::")
        except ValueError:
            raise Fatal("--ovn-tunnel-address takes an IP address") from None


@dataclass(frozen=True, kw_only=True)
class BackupOptions(StateOptions):
    """Backups of the embedded control plane."""

    backup_dir: Path | None = option(
        None, "Backups", "For those of the embedded control plane; else STATE_DIR/private/backups."
    )
    backup_interval: Duration = option(
        6 * 3600.0, "Backups", "How often one is made; 0 for never.", may_be_zero=True
    )
    backup_keep: int = option(28, "Backups", "How many of those that the schedule made are kept.")

    @property
    def backup_folder(self) -> Path:
        return self.backup_dir or self.private_dir / "backups"

    def list_backups(self) -> list[Path]:
        """The oldest first."""
        return sorted(self.backup_folder.glob("poollet-*.tar"))


@dataclass(frozen=True, kw_only=True)
class TokenOptions:
    """The options of `poollet token`."""

    token_ttl: Duration = option(
        3600.0, "General", "How long the token is good for.", aliases=["ttl"]
    )


@dataclass(frozen=True, kw_only=True)
class JoinOptions(StateOptions):
    """The options of `poollet init` and `poollet join`."""

    pool_name: str = option(
        "", "General", "This host's MachinePool; else its host name.", aliases=["machine-pool-name"]
    )


def joined_kubeconfig(state: StateOptions) -> Path:
    """What `poollet join` stores. The agent uses and renews it, unless it is given another."""
    return state.private_dir / "joined.kubeconfig"
