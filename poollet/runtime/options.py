"""The runtime's options."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote, urlsplit

from poollet.base.addresses import PRIVATE_RANGES
from poollet.base.errors import Fatal
from poollet.base.options import Bytes, Duration, Endpoint, Subnet, option
from poollet.images.options import ImageOptions

NetworkPlugin = Literal["isolated", "providernet", "apinet", "bridge"]
_PORTS = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?(?:/tcp|/udp)?")
_PCI_DEVICE = re.compile(
    r"[-.a-z0-9]+/[-.\w]+=(?i:[0-9a-f]{4}:([0-9a-f]{4}|[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]))"
)


def cpus_in(ranges: Iterable[str]) -> set[int]:
    """Each is like 4 or 4-15."""
    cpus: set[int] = set()
    for each in ranges:
        first, _, last = each.partition("-")
        cpus.update(range(int(first), int(last or first) + 1))
    return cpus


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions(ImageOptions):
    """libvirt, disks, networks and capacity."""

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
        4.0, "Capacity", "Guest CPUs for each host CPU.", metavar="RATIO"
    )
    reserved_memory: Bytes = option(1 << 30, "Capacity", "Memory that is kept for the host.")
    enable_hugepages: bool = option(False, "Capacity", "Back guest memory with hugepages.")
    dedicated_cpus: tuple[str, ...] = option(
        (),
        "Capacity",
        "The host's CPUs that are kept for classes with dedicated cores.",
        metavar="4-15",
    )
    pci_devices: tuple[str, ...] = option(
        (),
        "Capacity",
        "Offers a PCI device for passthrough, by its address or by VENDOR:DEVICE.",
        metavar="example.com/nic=0000:03:00.0",
    )
    volume_cache_policy: Literal["none", "writeback", "writethrough", "directsync", "unsafe"] = (
        option("none", "Disks", "QEMU's cache mode for Ceph volumes.")
    )
    detached_disk_retention: Duration = option(
        24 * 3600.0, "Disks", "How long a detached local disk is kept.", may_be_zero=True
    )
    trash_retention: Duration = option(
        24 * 3600.0, "Disks", "How long a deleted Machine can be undeleted.", may_be_zero=True
    )
    network_interface_plugin_name: NetworkPlugin | None = option(
        None,
        "Networks",
        "For a Network that names none: isolated, or apinet with --apinet-node-name.",
    )
    allowed_network_plugins: tuple[NetworkPlugin, ...] = option(
        (),
        "Networks",
        "Others that a Network may name. Without it: bridge, if the host's own is isolated.",
    )
    open_lan: tuple[str, ...] = option(
        (),
        "Networks",
        "Lets a namespace, or all with *, put guests on a bridge of the host, or on its VLAN.",
        metavar="BRIDGE[/VLAN]:NAMESPACE",
    )
    host_firewall: bool = option(True, "Networks", "Keep guests from the services of all hosts.")
    open_host_ports: tuple[str, ...] = option(
        (),
        "Networks",
        "Ports of the hosts that guests may reach all the same.",
        metavar="80|123/udp|8000-8010",
    )
    apinet_node_name: str = option("", "Networks", "This host's node in ironcore-net.")
    apinet_kubeconfig: Path | None = option(
        None, "Networks", "For ironcore-net's API, if it is another."
    )
    bridge_nat: bool = option(False, "Networks", "Let guests on bridge networks out by NAT.")
    bridge_nat_on_request: bool = option(True, "Networks", "Let a Network ask for NAT itself.")
    # The host takes an address in each subnet, and a route to it. With a public one, a tenant
    # could draw the host's own traffic away from its default route.
    bridge_allowed_subnets: tuple[Subnet, ...] = option(
        PRIVATE_RANGES, "Networks", "The ranges that bridge networks may use."
    )
    bridge_tunnel_port: int = option(
        20252, "Networks", "The UDP port for VXLAN between hosts; 0 for none.", may_be_zero=True
    )
    cpu_model: str = option(
        "",
        "Migration",
        "The CPU of guests whose profile names none, from their next start on. Else the host's.",
        metavar="MODEL",
    )
    migration_address: Endpoint = option(
        Endpoint("", 20253), "Migration", "Where the host listens while a VM is to arrive."
    )
    migration_bandwidth: Bytes = option(
        512 << 20, "Migration", "What all migrations of the host may carry in a second."
    )
    max_migrations: int = option(2, "Migration", "How many VMs may come or go at once.")
    migration_time_per_gib: Duration = option(
        150.0, "Migration", "For each GiB of memory and disk data; then the migration gives up."
    )
    libvirt_tpm_dir: Path = option(
        Path("/var/lib/libvirt/swtpm"), "Migration", "Where libvirt keeps the state of TPMs."
    )
    confirmation_wait: Duration | None = option(
        None,
        "Migration",
        "After a boot, how long VMs with only local disks wait for the API before they start. "
        "Without it: 30s on a host that is alone, and among others until the API answers.",
        may_be_zero=True,
    )
    machine_event_max_events: int = option(1000, "Tuning", "How many events ListEvents keeps.")
    machine_event_ttl: Duration = option(300.0, "Tuning", "How long ListEvents keeps an event.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bridge_tunnel_port > 65535:
            raise Fatal("--bridge-tunnel-port: a port is at most 65535")
        for entry in self.open_lan:
            if not re.fullmatch(r"[-\w.]{1,15}(/([1-9]\d{0,3}|\*))?:([-a-z0-9]+|\*)", entry):
                raise Fatal(f"--open-lan {entry[:80]!r} is not BRIDGE:NAMESPACE, like br0:default")
        for entry in self.open_host_ports:
            ports = _PORTS.fullmatch(entry)
            if not (ports and 0 < int(ports[1]) <= int(ports[2] or ports[1]) < 65536):
                raise Fatal(
                    f"--open-host-ports {entry[:40]!r} is not like 80, 123/udp or 8000-8010"
                )
        for entry in self.dedicated_cpus:
            if not (re.fullmatch(r"[0-9]{1,4}(-[0-9]{1,4})?", entry) and cpus_in([entry])):
                raise Fatal(f"--dedicated-cpus {entry[:40]!r} is not like 4 or 4-15")
        for entry in self.pci_devices:
            if not _PCI_DEVICE.fullmatch(entry) or entry.startswith("poollet.dev/"):
                raise Fatal(
                    f"--pci-devices {entry[:80]!r} is not like example.com/nic=0000:03:00.0 "
                    "or example.com/nic=8086:1572"
                )
        if len(self.listed_devices) < len(set(self.pci_devices)):
            raise Fatal("--pci-devices lists one device twice")

    @property
    def listed_devices(self) -> dict[str, str]:
        """The resource name for each address or model."""
        pairs = (entry.split("=") for entry in self.pci_devices)
        return {device.lower(): name for name, device in pairs}

    @property
    def network_plugins(self) -> list[str]:
        """Those that a Network may name. `open_lan` guards `lan`, and the controller `ovn`."""
        others = self.allowed_network_plugins
        if not others and self.network_plugin == "isolated":
            others = ("bridge",)  # it lets guests reach nothing that `isolated` does not
        return sorted({self.network_plugin, *others, "lan", "ovn"})

    @property
    def outgoing_dir(self) -> Path:
        """For snapshots while they are uploaded or exported."""
        return self.private_dir / "outgoing"

    @property
    def networks_dir(self) -> Path:
        return self.state_dir / "networks"

    @property
    def network_plugin(self) -> NetworkPlugin:
        default: NetworkPlugin = "apinet" if self.apinet_node_name else "isolated"
        return self.network_interface_plugin_name or default

    @property
    def tunnel_port(self) -> int:
        return self.bridge_tunnel_port if "bridge" in self.network_plugins else 0

    @property
    def full_libvirt_uri(self) -> str:
        uri = urlsplit(self.libvirt_uri)
        driver = uri.scheme.partition("+")[0]
        if self.libvirt_socket:
            return f"{driver}+unix://{uri.path}?socket={quote(str(self.libvirt_socket))}"
        if self.libvirt_address:
            return f"{driver}+tcp://{self.libvirt_address}{uri.path}"
        return self.libvirt_uri
