"""The runtime's options."""

from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path
from typing import Literal
from urllib.parse import quote, urlsplit

from poollet.base.errors import Fatal
from poollet.base.options import Bytes, Duration, Endpoint, StateOptions, Subnet, option

NetworkPlugin = Literal["isolated", "providernet", "apinet", "bridge"]
_PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")


@dataclass(frozen=True, kw_only=True)
class ImageOptions(StateOptions):
    insecure_registry: tuple[str, ...] = option(
        (), "Disks", "A registry that is reached by plain HTTP.", metavar="HOST:PORT"
    )


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions(ImageOptions):
    libvirt_uri: str = option("qemu:///system", "libvirt", "The libvirt to use.", metavar="URI")
    libvirt_socket: Path | None = option(None, "libvirt", "The socket of that libvirt.")
    libvirt_address: Endpoint | None = option(
        None, "libvirt", "Its plain TCP address, in its place."
    )
    libvirt_provider_dir: Path | None = option(
        None, "libvirt", "The folder of IronCore's libvirt-provider, whose machines are taken over."
    )
    streaming_address: Endpoint = option(
        Endpoint("127.0.0.1", 20251), "Console", "Where consoles are served, by one-time URLs."
    )
    base_url: str = option("", "Console", "How clients reach that address.", metavar="URL")
    preferred_domain_types: tuple[str, ...] = option(
        ("kvm", "qemu"), "libvirt", "Domain types, best first. The first that works is used."
    )
    preferred_machine_types: tuple[str, ...] = option(
        ("pc-q35", "virt"), "libvirt", "QEMU machine types for new machines, best first."
    )
    guest_agent_type: Literal["None", "Qemu"] = option(
        "None", "libvirt", "Qemu adds a channel for the QEMU guest agent to new machines."
    )
    gc_vm_graceful_shutdown_timeout: Duration = option(
        300.0,
        "libvirt",
        "How long a guest may take to shut down before its power is cut.",
        may_be_zero=True,
    )
    supported_machine_classes: Path | None = option(
        None, "Capacity", "A file of MachineClasses. Without it, the API's classes are offered."
    )
    cpu_overcommit: float = option(
        1.0, "Capacity", "Guest CPUs for each host CPU.", metavar="RATIO"
    )
    reserved_memory: Bytes = option(1 << 30, "Capacity", "Memory that is kept for the host.")
    enable_hugepages: bool = option(False, "Capacity", "Back guest memory with hugepages.")
    volume_cache_policy: Literal["none", "writeback", "writethrough", "directsync", "unsafe"] = (
        option("none", "Disks", "QEMU's cache mode for Ceph volumes.")
    )
    detached_disk_retention: Duration = option(
        24 * 3600.0, "Disks", "How long a detached local disk is kept.", may_be_zero=True
    )
    network_interface_plugin_name: NetworkPlugin | None = option(
        None, "Networks", "How NICs connect: isolated, or apinet with --apinet-node-name."
    )
    apinet_node_name: str = option("", "Networks", "This host's node in ironcore-net.")
    apinet_kubeconfig: Path | None = option(
        None, "Networks", "For ironcore-net's API, if it is another."
    )
    bridge_nat: bool = option(False, "Networks", "Let guests on bridge networks out by NAT.")
    # The host takes an address in each subnet, and a route to it. With a public one, a tenant
    # could draw the host's own traffic away from its default route.
    bridge_allowed_subnets: tuple[Subnet, ...] = option(
        tuple(map(ip_network, _PRIVATE)), "Networks", "The ranges that bridge networks may use."
    )
    bridge_tunnel_port: int = option(
        20252, "Networks", "The UDP port for VXLAN between hosts; 0 for none.", may_be_zero=True
    )
    machine_event_max_events: int = option(1000, "Tuning", "How many events ListEvents keeps.")
    machine_event_ttl: Duration = option(300.0, "Tuning", "How long ListEvents keeps an event.")

    def __post_init__(self) -> None:
        if self.bridge_tunnel_port > 65535:
            raise Fatal("--bridge-tunnel-port: a port is at most 65535")

    @property
    def networks_dir(self) -> Path:
        return self.state_dir / "networks"

    @property
    def network_plugin(self) -> NetworkPlugin:
        default: NetworkPlugin = "apinet" if self.apinet_node_name else "isolated"
        return self.network_interface_plugin_name or default

    @property
    def tunnel_port(self) -> int:
        return self.bridge_tunnel_port if self.network_plugin == "bridge" else 0

    @property
    def full_libvirt_uri(self) -> str:
        uri = urlsplit(self.libvirt_uri)
        driver = uri.scheme.partition("+")[0]
        if self.libvirt_socket:
            return f"{driver}+unix://{uri.path}?socket={quote(str(self.libvirt_socket))}"
        if self.libvirt_address:
            return f"{driver}+tcp://{self.libvirt_address}{uri.path}"
        return self.libvirt_uri
