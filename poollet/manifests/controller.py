"""The controller's Deployment and rights."""

from collections.abc import Iterator

from poollet.api.compute import (
    LEASE_NAMESPACE,
    OVN_SETTINGS,
    Machine,
    MachineClass,
    MachinePool,
)
from poollet.api.core import (
    CLIENT_SIGNER,
    CertificateSigningRequest,
    ConfigMap,
    CustomResourceDefinition,
    Event,
    Lease,
    Namespace,
    ResourceQuota,
    Secret,
    WebhookConfiguration,
)
from poollet.api.failover import PoolDrill, PowerSwitch
from poollet.api.fleets import MachineDeployment, MachineGroup, MachineSet
from poollet.api.images import MachineImage
from poollet.api.networks.dns import DNSRecord, DNSZone
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.networks.policies import NetworkPolicy
from poollet.api.networks.services import LoadBalancer, NATGateway, VirtualIP
from poollet.api.operations.drains import PoolDrain
from poollet.api.operations.migrations import MachineMigration
from poollet.api.operations.restores import MachineRestore
from poollet.api.profiles import MachineProfile
from poollet.api.quotas import QUOTA_WEBHOOK
from poollet.api.rights import (
    AGENT,
    HOST,
    RBAC,
    AdmissionPolicy,
    ClusterRoleBinding,
    Role,
    RoleBinding,
)
from poollet.api.snapshots import BackupTarget, MachineSnapshot, SnapshotSchedule
from poollet.api.storage import Volume, VolumeClass, VolumePool, VolumeSnapshot
from poollet.kube.kinds import crd_name
from poollet.manifests.build import Manifest, resource
from poollet.manifests.host_policy import own_pool_only
from poollet.manifests.rbac import READ, REVIEWS, account, allow, allow_in, granted, host_roles
from poollet.manifests.workloads import (
    HEALTH_PORT,
    METRICS_PORT,
    container,
    metrics_service,
    workload,
)

CONTROLLER = "poollet-controller"

_MADE = Machine, NetworkInterface, Volume, Prefix, MachineSet, DNSRecord, MachineSnapshot, VirtualIP
_OTHER_OWNERS = MachineDeployment, MachineGroup, LoadBalancer
_REPORTED = (
    Machine,
    MachineMigration,
    MachineRestore,
    PoolDrain,
    PoolDrill,
    PowerSwitch,
    MachinePool,
    NetworkInterface,
    Network,
    Prefix,
    MachineSet,
    MachineDeployment,
    MachineGroup,
    DNSZone,
    DNSRecord,
    MachineSnapshot,
    SnapshotSchedule,
    Volume,
    VolumePool,
    VolumeSnapshot,
    VirtualIP,
    NATGateway,
    LoadBalancer,
    NetworkPolicy,
)
_GUARDED = (
    Machine,
    MachineGroup,
    Volume,
    VolumeSnapshot,
    Network,
    NetworkInterface,
    VirtualIP,
    NATGateway,
    LoadBalancer,
    NetworkPolicy,
)
_RIGHTS = [
    *(allow(f"{READ} create patch delete", kind) for kind in _MADE),
    # To name them as owners.
    *(allow("update", kind, "finalizers") for kind in (*_MADE, *_OTHER_OWNERS)),
    *(allow(READ, kind) for kind in (MachineClass, MachineImage, PoolDrain, PowerSwitch)),
    allow(f"{READ} delete", PoolDrill),
    allow(f"{READ} delete", CertificateSigningRequest),
    allow(f"{READ} patch", MachinePool),
    allow(f"{READ} create patch delete", MachineRestore),
    *(allow(READ, kind) for kind in (MachineDeployment, MachineGroup, MachineProfile, DNSZone)),
    allow("create", MachineProfile),
    allow("get", Namespace),
    *(allow(READ, kind) for kind in (SnapshotSchedule, VolumeClass, VolumePool)),
    allow(f"{READ} patch", VolumeSnapshot),
    allow(f"{READ} patch", ResourceQuota),
    allow(f"{READ} create patch delete", MachineMigration),
    allow("get create patch delete", WebhookConfiguration, resourceNames=[QUOTA_WEBHOOK]),
    allow(f"{READ} patch", Network),
    allow(f"{READ} create", Secret),
    *(allow(READ, kind) for kind in (NATGateway, LoadBalancer, NetworkPolicy)),
    # To give each host its rights.
    *(allow(READ, kind) for kind in (BackupTarget, Lease, AdmissionPolicy)),
    *(allow(f"{READ} create patch delete", k) for k in (Role, RoleBinding, ClusterRoleBinding)),
    allow_in(RBAC, "clusterroles", "bind") | {"resourceNames": [AGENT, HOST]},
    *(allow("patch", kind, "status") for kind in _REPORTED),
    allow("patch", CertificateSigningRequest, "approval"),
    allow_in("certificates.k8s.io", "signers", "approve") | {"resourceNames": [CLIENT_SIGNER]},
    allow(
        "get",
        CustomResourceDefinition,
        resourceNames=[crd_name(kind) for kind in _GUARDED],
    ),
    allow("create", Event),
    *REVIEWS,
]


def controller(namespace: str, image: str) -> Iterator[Manifest]:
    yield resource("v1", "Namespace", LEASE_NAMESPACE)
    yield resource("v1", "ServiceAccount", CONTROLLER, namespace)
    subjects = [account(CONTROLLER, namespace)]
    yield from granted(CONTROLLER, _RIGHTS, subjects)
    settings = allow(f"{READ} create patch", ConfigMap, resourceNames=[OVN_SETTINGS.name])
    yield from granted(CONTROLLER, [settings], subjects, LEASE_NAMESPACE)
    yield from granted("poollet-leader", [allow("get create patch", Lease)], subjects, namespace)
    flags = f"--health-probe-bind-address=:{HEALTH_PORT}", f"--metrics-bind-address=:{METRICS_PORT}"
    confined = {
        "runAsUser": 65532,
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    main = container(image, "controller", *flags, "--log-format=json")
    # For the images that Volumes start from.
    main["volumeMounts"] = [{"name": "state", "mountPath": "/var/lib/poollet"}]
    pod = {
        "serviceAccountName": CONTROLLER,
        "containers": [main | {"securityContext": confined}],
        "volumes": [{"name": "state", "emptyDir": {}}],
    }
    yield workload("Deployment", CONTROLLER, namespace, pod, replicas=2)
    yield metrics_service(CONTROLLER, namespace)
    yield from host_roles()
    yield from own_pool_only()
