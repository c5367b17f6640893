"""The labels, attributes and conditions by which agents and runtimes understand each other."""

from collections.abc import Collection, Mapping

PREFIX = "machinepoollet.ironcore.dev/"
DOWNWARD_PREFIX = "downward-api." + PREFIX

MACHINE_UID = PREFIX + "machine-uid"
MACHINE_NAMESPACE = PREFIX + "machine-namespace"
MACHINE_GENERATION = PREFIX + "machine-generation"
VM_GENERATION = PREFIX + "irimachine-generation"
MACHINE_NAME = PREFIX + "machine-name"
NETWORK_NAME = PREFIX + "network-name"
NETWORK_UID = PREFIX + "network-uid"

OFFERED_TO = "poollet.dev/offered-to"  # on an orphan: NAMESPACE/NAME of the Machine to adopt it

# An annotation of a VM that takes the place of one on a fenced host: when that was decided.
TAKES_OVER = "poollet.dev/takes-over"
# Annotations of a new VM that follows another of its name.
INHERITS_DISKS = "poollet.dev/inherits-disks"  # the key under which that one has left them
BLOCKLISTS = "poollet.dev/shuts-out"  # that one was on a fenced host
NETWORK_LABELS = "rawNetworkLabels"
# Annotations of a Network, which reach the runtime as attributes of its NICs.
SUBNETS = "poollet.dev/subnets"
PLUGIN = "poollet.dev/plugin"
NAT = "poollet.dev/nat"
LAN_BRIDGE = "poollet.dev/bridge"
LAN_VLAN = "poollet.dev/vlan"
LAN_GATEWAY = "poollet.dev/gateway"
LAN_DNS = "poollet.dev/dns"
NETWORK_SETTINGS = (PLUGIN, NAT, LAN_BRIDGE, LAN_VLAN, LAN_GATEWAY, LAN_DNS)
OVN = "ovn"  # the plug-in that the controller has a part in
WIREGUARD_LINK = "poollet-wg"  # the agent makes it, and the runtime's tunnels go through it

TRASH_PURGED = "TrashPurged"  # the reason of an event that is about the host
READY = "Ready"
VOLUMES_READY = "VolumesReady"
NICS_READY = "NetworkInterfacesReady"
GUEST_READY = "GuestReady"
HARDWARE_APPLIED = "HardwareApplied"


def machine_name(labels: Mapping[str, str]) -> str:
    """NAMESPACE/NAME of the Machine behind a runtime machine, if there is one."""
    if MACHINE_NAME not in labels:
        return ""
    return f"{labels.get(MACHINE_NAMESPACE, '')}/{labels[MACHINE_NAME]}"


def lan_name(settings: Mapping[str, str]) -> str:
    """BRIDGE, or BRIDGE/VLAN, from a Network's annotations."""
    return "/".join(settings[key] for key in (LAN_BRIDGE, LAN_VLAN) if settings.get(key))


def is_lan_open(entries: Collection[str], lan: str, namespace: str) -> bool:
    """An entry is LAN:NAMESPACE, with * for any VLAN or any namespace."""
    bridge, _, vlan = lan.partition("/")
    names = (lan, f"{bridge}/*") if vlan else (lan,)
    return any(f"{name}:{whom}" in entries for name in names for whom in (namespace, "*"))
