"""CustomResourceDefinitions, generated from the types in `poollet.api`."""

from poollet.api.compute import AMOUNTS, CORDON, POOL_FIELD, Machine, MachineClass, MachinePool
from poollet.api.failover import PoolDrill, PowerSwitch
from poollet.api.fleets import FLEET_KINDS, MachineDeployment, MachineGroup, MachineSet
from poollet.api.images import ImageAlias, MachineImage
from poollet.api.meta import Object
from poollet.api.networks.dns import DNSRecord, DNSZone
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.networks.policies import NetworkPolicy
from poollet.api.networks.services import LoadBalancer, NATGateway, VirtualIP
from poollet.api.operations.drains import PoolDrain
from poollet.api.operations.migrations import SOURCE_FIELD, TARGET_FIELD, MachineMigration
from poollet.api.operations.restores import RESTORE_POOL_FIELD, MachineRestore
from poollet.api.profiles import MachineProfile
from poollet.api.snapshots import (
    SNAPSHOT_POOL_FIELD,
    BackupTarget,
    MachineSnapshot,
    SnapshotSchedule,
)
from poollet.api.storage import Volume, VolumeClass, VolumePool, VolumeSnapshot
from poollet.manifests.build import Manifest
from poollet.manifests.schemas import schema_of


def _annotation(key: str) -> str:
    return ".metadata.annotations." + key.replace(".", r"\.")


_READY = '.status.conditions[?(@.type=="Ready")]'
_READY_COLUMNS = {
    "Ready": f"{_READY}.status",
    "Reason": f"{_READY}.reason",
    "Message+": f"{_READY}.message",
}
# A name that ends in + shows only with -o wide.
_COLUMNS: dict[type[Object], dict[str, str]] = {
    Machine: {
        "Class": ".spec.machineClassRef.name",
        "Pool": f".{POOL_FIELD}",
        "Power": ".spec.power",
        "State": ".status.state",
        "Reason": f"{_READY}.reason",
        "Message+": f"{_READY}.message",
    },
    MachinePool: {
        "State": ".status.state",
        "Ready": f"{_READY}.status",
        "Cordoned": f'.spec.taints[?(@.key=="{CORDON}")].effect',
        "Address": ".status.addresses[0].address",
        "CPUs": _annotation(AMOUNTS["cpu"]),
        "Memory": _annotation(AMOUNTS["memory"]),
        "Disk": _annotation(AMOUNTS["disk"]),
        "Allocatable+": ".status.allocatable",
    },
    MachineClass: {"CPU": ".capabilities.cpu", "Memory": ".capabilities.memory"},
    NetworkInterface: {
        "Network": ".spec.networkRef.name",
        "Machine": ".spec.machineRef.name",
        "IPs": ".status.ips",
        "State": ".status.state",
    },
    Network: {
        "Provider ID": ".spec.providerID",
        "State": ".status.state",
        "Message+": f"{_READY}.message",
    },
    VirtualIP: {"IP": ".status.ip", "NIC": ".spec.targetRef.name"} | _READY_COLUMNS,
    NATGateway: {"Network": ".spec.networkRef.name", "IPs": ".status.ips"} | _READY_COLUMNS,
    LoadBalancer: {"Type": ".spec.type", "IPs": ".status.ips"} | _READY_COLUMNS,
    NetworkPolicy: {"Network": ".spec.networkRef.name"} | _READY_COLUMNS,
    Volume: {
        "Size": ".spec.resources.storage",
        "Machine": ".spec.claimRef.name",
        "State": ".status.state",
        "Message+": f"{_READY}.message",
    },
    VolumeClass: {
        "IOPS": ".capabilities.iops",
        "TPS": ".capabilities.tps",
        "Resize": ".resizePolicy",
    },
    VolumePool: {
        "Provider ID": ".spec.providerID",
        "State": ".status.state",
        "Message+": f"{_READY}.message",
    },
    VolumeSnapshot: {
        "Volume": ".spec.volumeRef.name",
        "Size": ".status.size",
        "State": ".status.state",
    },
    Prefix: {
        "Prefix": ".spec.prefix",
        "Parent": ".spec.parentRef.name",
        "Phase": ".status.phase",
        "Message+": ".status.message",
    },
}
_FLEET = {
    "Desired": ".spec.replicas",
    "Current": ".status.replicas",
    "Available": ".status.availableReplicas",
}
_OPERATION = {
    "Phase": ".status.phase",
    "Reason": f"{_READY}.reason",
    "Message+": f"{_READY}.message",
}
_OWN_COLUMNS: dict[type[Object], dict[str, str]] = {
    MachineSet: _FLEET | {"Message+": f"{_READY}.message"},
    MachineDeployment: _FLEET | {"Up-to-date": ".status.updatedReplicas"} | _READY_COLUMNS,
    MachineGroup: _FLEET | {"Up-to-date": ".status.updatedReplicas"} | _READY_COLUMNS,
    MachineProfile: {"Firmware": ".spec.firmware", "TPM": ".spec.tpm", "Screen": ".spec.screen"},
    MachineImage: {"Image": ".spec.name", "Architecture": ".spec.architecture"},
    ImageAlias: {"Alias": ".spec.name", "Checksums": ".spec.checksums"},
    MachineMigration: {
        "Machine": ".spec.machineRef.name",
        "From": f".{SOURCE_FIELD}",
        "To": f".{TARGET_FIELD}",
        **_OPERATION,
    },
    MachineSnapshot: {
        "Machine": ".spec.machineRef.name",
        "State": ".status.state",
        "Consistency": ".status.consistency",
        "Backup": '.status.conditions[?(@.type=="BackedUp")].reason',
        "Message+": f"{_READY}.message",
    },
    MachineRestore: {"Machine": ".spec.machineRef.name"} | _OPERATION,
    PoolDrain: {"Pool": ".spec.machinePoolRef.name"} | _OPERATION,
    PoolDrill: {"Pool": ".spec.machinePoolRef.name"} | _OPERATION,
    PowerSwitch: {"Pool": ".spec.machinePoolRef.name", "Agent": ".spec.agent"} | _READY_COLUMNS,
    SnapshotSchedule: {"Cron": ".spec.cron", "Last": ".status.lastScheduleTime"} | _READY_COLUMNS,
    BackupTarget: {"Repository": ".spec.repository", "Namespaces": ".spec.namespaces"},
    DNSZone: {"Zone": ".spec.zone"} | _READY_COLUMNS,
    DNSRecord: {"DNS name": ".spec.name", "Type": ".spec.type", "Values": ".spec.values"}
    | _READY_COLUMNS,
}
_SELECTABLE: dict[type[Object], list[str]] = {
    Machine: [POOL_FIELD],
    MachineMigration: [SOURCE_FIELD, TARGET_FIELD],
    MachineSnapshot: [SNAPSHOT_POOL_FIELD],
    MachineRestore: [RESTORE_POOL_FIELD],
}
IRONCORE_KINDS = list(_COLUMNS)


def crds() -> list[Manifest]:
    return [crd(kind, columns) for kind, columns in _COLUMNS.items()] + own_crds()


def own_crds() -> list[Manifest]:
    """Those that IronCore lacks."""
    return [crd(kind, columns) for kind, columns in _OWN_COLUMNS.items()]


def crd(kind: type[Object], columns: dict[str, str]) -> Manifest:
    schema = schema_of(kind)
    version: Manifest = {
        "name": kind.API_VERSION.rpartition("/")[2],
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "additionalPrinterColumns": [
            *(_column(name, path) for name, path in columns.items()),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
    }
    if "status" in schema["properties"]:
        version["subresources"] = {"status": {}}
    if kind in FLEET_KINDS:
        version["subresources"]["scale"] = {
            "specReplicasPath": ".spec.replicas",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": ".status.selector",
        }
    if kind in _SELECTABLE:
        version["selectableFields"] = [{"jsonPath": f".{path}"} for path in _SELECTABLE[kind]]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.PLURAL}.{kind.group()}"},
        "spec": {
            "group": kind.group(),
            "scope": "Namespaced" if kind.NAMESPACED else "Cluster",
            "names": {"kind": kind.kind_name(), "plural": kind.PLURAL},
            "versions": [version],
        },
    }


def _column(name: str, path: str) -> Manifest:
    priority = 1 if name.endswith("+") else 0
    return {"name": name.rstrip("+"), "type": "string", "jsonPath": path, "priority": priority}
