"""CustomResourceDefinitions, generated from the types in `poollet.api`."""

from msgspec import inspect

from poollet.api.compute import POOL_FIELD, Machine, MachineClass, MachinePool
from poollet.api.dns import DNSRecord, DNSZone
from poollet.api.fleets import MachineDeployment, MachineSet
from poollet.api.ipam import Prefix
from poollet.api.meta import Object
from poollet.api.networking import Network, NetworkInterface
from poollet.api.storage import Volume
from poollet.manifests.build import Manifest

_READY = '.status.conditions[?(@.type=="Ready")]'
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
        "Address": ".status.addresses[0].address",
        "Allocatable+": ".status.allocatable",
    },
    MachineClass: {"CPU": ".capabilities.cpu", "Memory": ".capabilities.memory"},
    NetworkInterface: {
        "Network": ".spec.networkRef.name",
        "Machine": ".spec.machineRef.name",
        "IPs": ".status.ips",
        "State": ".status.state",
    },
    Network: {"Provider ID": ".spec.providerID", "State": ".status.state"},
    Volume: {
        "Size": ".spec.resources.storage",
        "Machine": ".spec.claimRef.name",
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
_VERDICT = {
    "Ready": f"{_READY}.status",
    "Reason": f"{_READY}.reason",
    "Message+": f"{_READY}.message",
}
_OWN_COLUMNS: dict[type[Object], dict[str, str]] = {
    MachineSet: _FLEET | {"Message+": f"{_READY}.message"},
    MachineDeployment: _FLEET | {"Up-to-date": ".status.updatedReplicas"} | _VERDICT,
    DNSZone: {"Zone": ".spec.zone"} | _VERDICT,
    DNSRecord: {"DNS name": ".spec.name", "Type": ".spec.type", "Values": ".spec.values"}
    | _VERDICT,
}
IRONCORE_KINDS = list(_COLUMNS)
_RULES = "x-kubernetes-validations"
_SCALARS = {inspect.StrType: "string", inspect.IntType: "integer", inspect.BoolType: "boolean"}


def crds() -> list[Manifest]:
    return [crd(kind, columns) for kind, columns in _COLUMNS.items()] + own_crds()


def own_crds() -> list[Manifest]:
    """Those that IronCore lacks."""
    return [crd(kind, columns) for kind, columns in _OWN_COLUMNS.items()]


def crd(kind: type[Object], columns: dict[str, str]) -> Manifest:
    schema = _schema(inspect.type_info(kind))
    if kind.RULES:
        schema |= kind.RULES.extra_json_schema
    schema["description"] = kind.__doc__
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    version: Manifest = {
        "name": kind.API_VERSION.rpartition("/")[2],
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "additionalPrinterColumns": [
            *(
                {"name": n.rstrip("+"), "type": "string", "jsonPath": p, "priority": n.count("+")}
                for n, p in columns.items()
            ),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
    }
    if "status" in schema["properties"]:
        version["subresources"] = {"status": {}}
    if kind in (MachineSet, MachineDeployment):
        version["subresources"]["scale"] = {
            "specReplicasPath": ".spec.replicas",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": ".status.selector",
        }
    if kind is Machine:
        version["selectableFields"] = [{"jsonPath": f".{POOL_FIELD}"}]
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


def _schema(described: inspect.Type) -> Manifest:
    match described:
        case inspect.Metadata():
            whole = _schema(described.type) | (described.extra_json_schema or {})
            return _changeable(whole) if whole.pop("template", False) else whole
        case inspect.StructType():
            fields = described.fields
            schema = {
                "type": "object",
                "properties": {f.encode_name: _schema(f.type) for f in fields},
            }
            required = [field.encode_name for field in fields if field.required]
            return schema | ({"required": required} if required else {})
        case inspect.ListType():
            return {"type": "array", "items": _schema(described.item_type)}
        case inspect.DictType(value_type=inspect.AnyType()):
            return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _schema(described.value_type)}
        case inspect.UnionType():
            choices = [each for each in described.types if not isinstance(each, inspect.NoneType)]
            return (
                _schema(choices[0]) if len(choices) == 1 else {"x-kubernetes-int-or-string": True}
            )
    return {"type": _SCALARS[type(described)]}


def _changeable(schema: Manifest) -> Manifest:
    """Without the rules that compare a value with its former self."""
    rules = [each for each in schema.pop(_RULES, ()) if "oldSelf" not in each["rule"]]
    inner = {key: _changeable(part) for key, part in schema.items() if isinstance(part, dict)}
    return schema | inner | ({_RULES: rules} if rules else {})
