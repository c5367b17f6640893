"""The least rights that the agent needs."""

from collections.abc import Iterator

from poollet.api.compute import (
    BOOTSTRAP_GROUP,
    LEASE_NAMESPACE,
    OVN_SETTINGS,
    POOLS_GROUP,
    Machine,
    MachineClass,
    MachinePool,
)
from poollet.api.core import (
    CLIENT_AUTHORITIES,
    CertificateSigningRequest,
    ConfigMap,
    CustomResourceDefinition,
    Event,
    Lease,
    Namespace,
    ResourceQuota,
    Secret,
)
from poollet.api.images import MachineImage
from poollet.api.meta import Object
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.operations.migrations import MachineMigration
from poollet.api.operations.restores import MachineRestore
from poollet.api.profiles import MachineProfile
from poollet.api.rights import AGENT, AS_OWN_NODE, HOST, RBAC
from poollet.api.snapshots import BackupTarget, MachineSnapshot
from poollet.api.storage import Volume
from poollet.kube.kinds import crd_name
from poollet.manifests.build import Manifest, resource
from poollet.manifests.protection import protection

READ = "get list watch"


def allow(verbs: str, kind: type[Object], subresource: str = "", **more: object) -> Manifest:
    return allow_in(kind.group(), f"{kind.PLURAL}/{subresource}".rstrip("/"), verbs) | more


def allow_in(group: str, resources: str, verbs: str) -> Manifest:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def granted(
    name: str, rules: list[Manifest], subjects: list[Manifest], namespace: str = ""
) -> Iterator[Manifest]:
    """A role, and its binding."""
    kind = "Role" if namespace else "ClusterRole"
    role = {"apiGroup": RBAC, "kind": kind, "name": name}
    yield resource(f"{RBAC}/v1", kind, name, namespace, rules=rules)
    yield resource(f"{RBAC}/v1", f"{kind}Binding", name, namespace, roleRef=role, subjects=subjects)


def account(name: str, namespace: str) -> Manifest:
    return {"kind": "ServiceAccount", "name": name, "namespace": namespace}


def group(name: str) -> Manifest:
    return {"apiGroup": RBAC, "kind": "Group", "name": name}


REVIEWS = [
    allow_in("authentication.k8s.io", "tokenreviews", "create"),
    allow_in("authorization.k8s.io", "subjectaccessreviews", "create"),
]
# By namespace; the empty one stands for all.
NEEDED_BY_AGENT = {
    "": [
        *(allow(f"{READ} patch", kind) for kind in (Machine, NetworkInterface, Volume)),
        allow(f"{READ} create patch", MachinePool),
        *(allow("patch", kind, "status") for kind in (Machine, MachinePool)),
        *(allow(READ, kind) for kind in (MachineClass, Network, Prefix)),
        allow("create", Event),
        *REVIEWS,
    ],
    LEASE_NAMESPACE: [allow("get create patch", Lease)],
}
_REPORTED_ON = MachineMigration, MachineSnapshot, MachineRestore, BackupTarget
# IronCore's role lacks these, and the agent does without them there.
_USEFUL_TO_AGENT = [
    allow(
        "get",
        CustomResourceDefinition,
        resourceNames=[crd_name(Machine), crd_name(MachineSnapshot)],
    ),
    allow(READ, MachineProfile),
    allow("get", MachineImage),
    *(allow(READ, kind) for kind in _REPORTED_ON),
    *(allow("patch", kind, "status") for kind in _REPORTED_ON),
    allow(READ, Namespace),
    allow(READ, ResourceQuota),
]
_OF_A_HOST = [*NEEDED_BY_AGENT[""], *_USEFUL_TO_AGENT]


def own_namespace(name: str) -> Manifest:
    # The agent's pods mount the host's paths, which only this level allows.
    return resource(
        "v1", "Namespace", name, labels={"pod-security.kubernetes.io/enforce": "privileged"}
    )


def rbac(namespace: str, *, has_controller: bool = False) -> Iterator[Manifest]:
    """Without a controller to grant them one by one, hosts read all Secrets."""
    yield own_namespace(namespace)
    yield resource("v1", "Namespace", LEASE_NAMESPACE)
    yield resource("v1", "ServiceAccount", AGENT, namespace)
    pods = [account(AGENT, namespace)]
    agents = [*pods, group(POOLS_GROUP)]
    yield from granted(AGENT, [*_OF_A_HOST, allow(READ, Secret)], [] if has_controller else agents)
    settings = allow(READ, ConfigMap, resourceNames=[OVN_SETTINGS.name])
    yield from granted(
        AGENT, [*NEEDED_BY_AGENT[LEASE_NAMESPACE], settings], agents, LEASE_NAMESPACE
    )
    authorities = allow("get", ConfigMap, resourceNames=[CLIENT_AUTHORITIES.name])
    yield from granted(
        "poollet-client-authorities", [authorities], agents, CLIENT_AUTHORITIES.namespace
    )
    yield from host_roles()
    yield from protection()
    yield from granted(
        "poollet-nodes", [allow("create", CertificateSigningRequest, AS_OWN_NODE)], pods
    )
    asking = [*agents, group(BOOTSTRAP_GROUP)]
    yield from granted(
        "poollet-certificates", [allow(f"{READ} create", CertificateSigningRequest)], asking
    )


def host_roles() -> Iterator[Manifest]:
    """The controller binds each host to the first, once the second has let it register."""
    yield resource(f"{RBAC}/v1", "ClusterRole", HOST, rules=_OF_A_HOST)
    registering = [allow("get create patch", MachinePool)]
    yield from granted("poollet-registering", registering, [group(POOLS_GROUP)])
