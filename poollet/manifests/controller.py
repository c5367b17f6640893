"""The controller's Deployment and rights, and the policy that keeps each host to its own pool."""

from collections.abc import Iterator

from msgspec.structs import fields

from poollet.api.compute import (
    LEASE_NAMESPACE,
    POOL_USER_PREFIX,
    Machine,
    MachineClass,
    MachinePool,
)
from poollet.api.core import (
    CLIENT_SIGNER,
    CertificateSigningRequest,
    CustomResourceDefinition,
    Event,
    Lease,
    ResourceQuota,
    Secret,
    WebhookConfiguration,
)
from poollet.api.dns import DNSRecord, DNSZone
from poollet.api.fleets import MachineDeployment, MachineSet
from poollet.api.ipam import Prefix
from poollet.api.meta import POOL_LABEL
from poollet.api.migrations import MachineMigration, MigrationStatus
from poollet.api.networking import Network, NetworkInterface
from poollet.api.profiles import MachineProfile
from poollet.api.quotas import QUOTA_WEBHOOK
from poollet.api.snapshots import MachineSnapshot, SnapshotSchedule
from poollet.api.storage import Volume, VolumeClass, VolumePool, VolumeSnapshot
from poollet.kube.kinds import crd_name
from poollet.manifests.build import Manifest, policy, resource
from poollet.manifests.rbac import READ, REVIEWS, account, allow, allow_in, granted
from poollet.manifests.workloads import (
    HEALTH_PORT,
    METRICS_PORT,
    container,
    metrics_service,
    workload,
)

CONTROLLER = "poollet-controller"
_POLICY = "poollet-own-pool-only"

_MADE = Machine, NetworkInterface, Volume, Prefix, MachineSet, DNSRecord, MachineSnapshot
_REPORTED = (
    Machine,
    MachineMigration,
    MachinePool,
    NetworkInterface,
    Network,
    Prefix,
    MachineSet,
    MachineDeployment,
    DNSZone,
    DNSRecord,
    MachineSnapshot,
    SnapshotSchedule,
    Volume,
    VolumePool,
    VolumeSnapshot,
)
_RIGHTS = [
    *(allow(f"{READ} create patch delete", kind) for kind in _MADE),
    # To name them as owners.
    *(allow("update", kind, "finalizers") for kind in (*_MADE, MachineDeployment)),
    *(allow(READ, kind) for kind in (MachineClass, MachinePool, CertificateSigningRequest)),
    *(allow(READ, kind) for kind in (MachineDeployment, MachineProfile, DNSZone)),
    *(allow(READ, kind) for kind in (SnapshotSchedule, VolumeClass, VolumePool)),
    allow(f"{READ} patch", VolumeSnapshot),
    allow(f"{READ} patch", ResourceQuota),
    allow(f"{READ} patch", MachineMigration),
    allow("get create patch delete", WebhookConfiguration, resourceNames=[QUOTA_WEBHOOK]),
    allow(f"{READ} patch", Network),
    allow(f"{READ} create", Secret),
    *(allow("patch", kind, "status") for kind in _REPORTED),
    allow("patch", CertificateSigningRequest, "approval"),
    allow_in("certificates.k8s.io", "signers", "approve") | {"resourceNames": [CLIENT_SIGNER]},
    allow(
        "get",
        CustomResourceDefinition,
        resourceNames=[crd_name(kind) for kind in (Machine, Volume, VolumeSnapshot)],
    ),
    allow("create", Event),
    *REVIEWS,
]


def controller(namespace: str, image: str) -> Iterator[Manifest]:
    yield resource("v1", "Namespace", LEASE_NAMESPACE)
    yield resource("v1", "ServiceAccount", CONTROLLER, namespace)
    subjects = [account(CONTROLLER, namespace)]
    yield from granted(CONTROLLER, _RIGHTS, subjects)
    yield from granted(CONTROLLER, [allow(READ, Lease)], subjects, LEASE_NAMESPACE)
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
    yield from own_pool_only()


def own_pool_only() -> Iterator[Manifest]:
    """RBAC gives all hosts the same rights. This ties each to the pool in its certificate."""

    def label_is_ours(subject: str) -> str:
        label = f"{subject}.metadata.?labels[?'{POOL_LABEL}']"
        shortened = "size(variables.pool) > 63 && v.startsWith(variables.pool.substring(0, 46))"
        return f"{label}.optMap(v, v == variables.pool || {shortened}).orValue(true)"

    def is_bound_here(subject: str) -> str:
        return f"{subject}.spec.?machinePoolRef.?name.orValue('') == variables.pool"

    def only_own_side(side: str) -> str:
        is_that_side = f"oldObject.?status.?{side}Pool.orValue('') == variables.pool"
        others = [each.encode_name for each in fields(MigrationStatus) if each.name != side]
        return f"({' && '.join([is_that_side, *map(is_kept, others)])})"

    def is_kept(field: str) -> str:
        return f"object.?status.?{field} == oldObject.?status.?{field}"

    has_the_snapshot = "oldObject.?status.?pool.orValue('') == variables.pool"
    unclaimed = "!has(oldObject.spec.machineRef) && !has(oldObject.spec.claimRef)"
    rules = {
        (MachinePool, Lease): "variables.name == variables.pool",
        (
            Machine,
        ): f"{is_bound_here('oldObject')} && (object == null || {is_bound_here('object')})",
        (MachineMigration,): f"{only_own_side('source')} || {only_own_side('target')}",
        (MachineSnapshot,): f"{has_the_snapshot} && {is_kept('pool')} && {is_kept('machineUID')}",
        (NetworkInterface, Volume): (
            f"({label_is_ours('oldObject')} || {unclaimed}) && {label_is_ours('object')}"
        ),
    }
    user = "request.userInfo.username"
    resource_ = "request.resource.resource"
    conditions = {
        "host": f"{user}.startsWith('{POOL_USER_PREFIX}')",
        "no-election": f"{resource_} != 'leases' || request.namespace == '{LEASE_NAMESPACE}'",
    }
    variables = {
        "pool": f"{user}.substring({len(POOL_USER_PREFIX)})",
        "name": "string((object == null ? oldObject : object).metadata.name)",
    }
    matched = [
        {
            "apiGroups": [kind.group()],
            "apiVersions": ["*"],
            "operations": ["CREATE", "UPDATE", "DELETE"],
            "resources": [kind.PLURAL, f"{kind.PLURAL}/status"],
        }
        for kinds in rules
        for kind in kinds
    ]
    validations = [
        {
            "expression": f"!({resource_} in {[kind.PLURAL for kind in kinds]}) || {rule}",
            "messageExpression": "variables.name + ' is not of pool ' + variables.pool",
            "reason": "Forbidden",
        }
        for kinds, rule in rules.items()
    ]
    # Through an owner, a host could have the garbage collector or a set delete for it.
    owners = "{}.metadata.?ownerReferences.orValue([])".format
    same_owners = f"{owners('object')} == {owners('oldObject')}"
    validations.append(
        {
            "expression": f"request.operation != 'UPDATE' || {same_owners}",
            "message": "a host can't change owners",
            "reason": "Forbidden",
        }
    )
    yield from policy(
        _POLICY,
        matched,
        validations,
        matchConditions=[{"name": n, "expression": e} for n, e in conditions.items()],
        variables=[{"name": n, "expression": e} for n, e in variables.items()],
    )
