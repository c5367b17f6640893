"""The labels, attributes and conditions by which agents and runtimes understand each other."""

from collections.abc import Mapping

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

NETWORK_LABELS = "rawNetworkLabels"
SUBNETS = "poollet.dev/subnets"

READY = "Ready"
VOLUMES_READY = "VolumesReady"
NICS_READY = "NetworkInterfacesReady"


def machine_name(labels: Mapping[str, str]) -> str:
    """NAMESPACE/NAME of the Machine behind a runtime machine, if there is one."""
    if MACHINE_NAME not in labels:
        return ""
    return f"{labels.get(MACHINE_NAMESPACE, '')}/{labels[MACHINE_NAME]}"
