"""What Kubernetes' own roles and quotas mean for our kinds, and a tenant's rights."""

from collections.abc import Iterator

from poollet.api.capabilities import STANDARD_CPUS, STANDARD_MEMORY
from poollet.api.compute import MADE_FOR, SUBRESOURCES, Machine, MachineClass, MachinePool
from poollet.api.core import (
    CertificateSigningRequest,
    Event,
    Lease,
    Namespace,
    ResourceQuota,
    Secret,
)
from poollet.api.fleets import FLEET_KINDS
from poollet.api.images import ImageAlias, MachineImage
from poollet.api.networks.dns import DNSRecord
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.networks.policies import NetworkPolicy
from poollet.api.networks.services import LoadBalancer, NATGateway, VirtualIP
from poollet.api.operations.migrations import MachineMigration
from poollet.api.operations.restores import MachineRestore
from poollet.api.profiles import MachineProfile
from poollet.api.quotas import CPU, LIMITED, MEMORY, STORAGE, IronCoreQuota
from poollet.api.rights import RBAC
from poollet.api.snapshots import MachineSnapshot, SnapshotSchedule
from poollet.api.storage import Volume, VolumeClass, VolumeSnapshot
from poollet.api.tickets import TICKET_SIGNER
from poollet.manifests.build import Manifest, policy, resource
from poollet.manifests.rbac import READ, account, allow, granted, group

_KINDS = (
    Machine,
    NetworkInterface,
    Network,
    VirtualIP,
    NATGateway,
    LoadBalancer,
    NetworkPolicy,
    Volume,
    Prefix,
    *FLEET_KINDS,
    MachineProfile,
    DNSRecord,
    MachineSnapshot,
    MachineRestore,
    SnapshotSchedule,
    VolumeSnapshot,
)
RBAC_VERSION = f"{RBAC}/v1"
TENANT_ACCOUNT = "poollet-tenant"  # in each tenant's namespace
TENANT_ROLE = "poollet-tenant"
TENANT_CLUSTER_ROLE = "poollet-tenant-shared"
_WRITE = "create update patch delete deletecollection"


def user_roles() -> Iterator[Manifest]:
    """They add our kinds to the roles view, edit and admin. No status can be written by them."""
    reading = [allow(READ, kind) for kind in _KINDS]
    reading += [allow("get", kind, "scale") for kind in FLEET_KINDS]
    writing = [allow(_WRITE, kind) for kind in _KINDS]
    writing += [allow("update patch", kind, "scale") for kind in FLEET_KINDS]
    reading += [allow("get", Machine, "explain"), allow(READ, MachineMigration)]
    writing += [allow("get create", Machine, subresource) for subresource in SUBRESOURCES]
    for role, rules in (("view", reading), ("edit", writing)):
        labels = {f"rbac.authorization.k8s.io/aggregate-to-{role}": "true"}
        yield resource(RBAC_VERSION, "ClusterRole", f"poollet-{role}", labels=labels, rules=rules)
    own = [allow(f"{READ} {_WRITE}", Secret), allow(READ, Event), allow("create delete", Lease)]
    own += [allow(READ, kind) for kind in (ResourceQuota, IronCoreQuota)]
    own.append(allow("get", Namespace))
    yield resource(RBAC_VERSION, "ClusterRole", TENANT_ROLE, rules=[*reading, *writing, *own])
    shared = [
        allow(f"{READ} create", MachineClass),
        allow("get list", MachinePool),
        *(allow(READ, kind) for kind in (VolumeClass, MachineImage, ImageAlias)),
        allow("create", CertificateSigningRequest),
    ]
    yield from _users_ask_only_for_tickets()
    yield resource(RBAC_VERSION, "ClusterRole", TENANT_CLUSTER_ROLE, rules=shared)
    yield from _provider_id_is_the_operators()
    yield from _classes_of_tenants_are_standard()
    # A RoleBinding, as to `edit`, gives no right to what is outside of its namespace.
    yield from granted("poollet-shared", shared, [group("system:authenticated")])


def tenant_rights(namespace: Namespace) -> Iterator[Manifest]:
    """A tenant's account, with its rights in its namespace and to what all share."""
    name = namespace.name
    subjects = [account(TENANT_ACCOUNT, name)]
    yield resource("v1", "ServiceAccount", TENANT_ACCOUNT, name)
    own = _cluster_role(TENANT_ROLE)
    yield resource(RBAC_VERSION, "RoleBinding", TENANT_ROLE, name, roleRef=own, subjects=subjects)
    shared = resource(
        RBAC_VERSION,
        "ClusterRoleBinding",
        f"{TENANT_CLUSTER_ROLE}:{name}",
        roleRef=_cluster_role(TENANT_CLUSTER_ROLE),
        subjects=subjects,
    )
    shared["metadata"]["ownerReferences"] = [namespace.as_controller()]  # so that it goes with it
    yield shared


def _cluster_role(name: str) -> Manifest:
    return {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}


def _classes_of_tenants_are_standard() -> Iterator[Manifest]:
    """Classes are shared, so a tenant must neither mislead by a name, nor make any number."""
    cpu = "string(object.capabilities.cpu)"
    memory = "string(object.capabilities.memory)"
    is_standard = (
        f"size(object.capabilities) == 2 && {cpu} in {[str(n) for n in STANDARD_CPUS]}"
        f" && {memory} in {list(STANDARD_MEMORY)}"
        f" && object.metadata.name == {cpu} + 'cpu-' + {memory}.lowerAscii()"
        " && !has(object.metadata.ownerReferences) && !has(object.metadata.finalizers)"
    )
    validation = {
        "expression": is_standard,
        "message": (
            f"a tenant's class has {', '.join(map(str, STANDARD_CPUS))} CPUs, and "
            f"{', '.join(STANDARD_MEMORY)} of memory; the operator can make others"
        ),
        "reason": "Forbidden",
    }
    compute = f"authorizer.group('{Machine.group()}')"
    is_operator = f"{compute}.resource('{MachineClass.PLURAL}').check('patch').allowed()"
    namespace = f"object.metadata.?annotations[?'{MADE_FOR}'].orValue('')"
    machines = f"{compute}.resource('{Machine.PLURAL}').namespace({namespace})"
    is_tenant = (
        f"request.userInfo.username.endsWith(':{TENANT_ACCOUNT}')"
        f" || {machines}.check('create').allowed()"
    )
    only_for_use = {
        "expression": is_tenant,
        "message": f"only who may make Machines in the namespace of {MADE_FOR} may make a class",
        "reason": "Forbidden",
    }
    yield from policy(
        "poollet-standard-classes",
        [_writes_to(MachineClass.group(), MachineClass.PLURAL)],
        [validation, only_for_use],
        matchConditions=[
            {"name": "tenant", "expression": f"request.operation == 'CREATE' && !{is_operator}"}
        ],
    )


def _users_ask_only_for_tickets() -> Iterator[Manifest]:
    """Whoever has a use for a certificate may read the request, which is how it comes."""
    group, plural = CertificateSigningRequest.group(), CertificateSigningRequest.PLURAL
    requests = f"authorizer.group('{group}').resource('{plural}')"
    may_read = " || ".join(
        f"{requests}.name(request.name).check('{verb}').allowed()" for verb in ("get", "watch")
    )
    extras = " || ".join(
        f"has(object.metadata.{each})" for each in ("annotations", "finalizers", "labels")
    )
    is_ticket = (
        f"object.spec.signerName == '{TICKET_SIGNER}'"
        f" && size(object.spec.request) < 1000 && !({extras})"
    )
    validation = {
        "expression": f"request.operation != 'CREATE' || {is_ticket} || {may_read}",
        "message": "you may ask only for poollet's tickets",
        "reason": "Forbidden",
    }
    yield from policy("poollet-only-tickets", [_writes_to(group, plural)], [validation])


def _provider_id_is_the_operators() -> Iterator[Manifest]:
    """It chooses a libvirt network, or another Network's tunnel."""
    before = "(oldObject == null ? '' : oldObject.?spec.?providerID.orValue(''))"
    after = "object.?spec.?providerID.orValue('')"
    may_write_status = (
        f"authorizer.group('{Network.group()}').resource('networks').subresource('status')"
        ".namespace(request.namespace).check('patch').allowed()"
    )
    validation = {
        "expression": f"{after} == '' || {after} == {before} || {may_write_status}",
        "message": "only who may write a Network's status can set its providerID",
        "reason": "Forbidden",
    }
    yield from policy(
        "poollet-provider-id", [_writes_to(Network.group(), "networks")], [validation]
    )


def enforced_quotas_only() -> Iterator[Manifest]:
    """For a cluster without pods, on which Kubernetes would take other quotas and ignore them."""
    enforced = ["secrets", "configmaps", "resourcequotas", *LIMITED]
    is_enforced = f"name.startsWith('count/') || name in {enforced}"
    validation = {
        "expression": f"object.?spec.?hard.orValue({{}}).all(name, {is_enforced})",
        "message": f"only counts, {CPU}, {MEMORY} and {STORAGE} are enforced here",
    }
    yield from policy("poollet-countable-quotas", [_writes_to("", "resourcequotas")], [validation])


def _writes_to(group: str, plural: str) -> Manifest:
    operations = ["CREATE", "UPDATE"]
    return {
        "apiGroups": [group],
        "apiVersions": ["*"],
        "operations": operations,
        "resources": [plural],
    }
