"""The policies that keep each host to what is its own, and that shut one out."""

from collections.abc import Iterator

from msgspec.structs import fields

from poollet.api.compute import (
    AGENT_FINALIZER,
    FENCED,
    GUEST_ADDRESSES,
    LEASE_NAMESPACE,
    POOL_USER_PREFIX,
    RESTARTED,
    SWITCHED_OFF,
    Machine,
    MachinePool,
)
from poollet.api.core import Lease
from poollet.api.meta import POOL_LABEL, Object, Part
from poollet.api.networks.chassis import HAS_OVN
from poollet.api.networks.networking import NetworkInterface
from poollet.api.networks.peers import GRANTED_NETWORKS, NETWORK_PREFIX, TUNNEL_PORT
from poollet.api.operations.evictions import HOOK_PASSED
from poollet.api.operations.migrations import MachineMigration, MigrationStatus
from poollet.api.operations.restores import MachineRestore, RestoreStatus
from poollet.api.rights import AGENT, NODE_NAME, REVOKED_LABEL, revocation_name
from poollet.api.snapshots import BOOT_LOG, LOST_SNAPSHOTS, BackupTarget, MachineSnapshot
from poollet.api.storage import Volume
from poollet.api.trash import UNDELETES
from poollet.manifests.build import Manifest, policy

_POLICY = "poollet-own-pool-only"
# By their starts. A host that is yet to be upgraded joins no tunnel without the last.
_OWN_LABELS = [NETWORK_PREFIX, "topology.ironcore.dev/", "poollet.dev/names-networks"]
_NOTES_OF_AGENTS = [
    RESTARTED,
    GUEST_ADDRESSES,
    HOOK_PASSED,
    LOST_SNAPSHOTS,
    UNDELETES,
    BOOT_LOG,
]


def revocation(pool_name: str) -> Iterator[Manifest]:
    everything = {name: ["*"] for name in ("apiGroups", "apiVersions", "operations")}
    is_that_host = f"request.userInfo.username == '{POOL_USER_PREFIX}{pool_name}'"
    refusal = {"expression": "false", "message": "this host is revoked", "reason": "Forbidden"}
    for each in policy(
        revocation_name(pool_name),
        [everything | {"resources": ["*/*"]}],
        [refusal],
        matchConditions=[{"name": "host", "expression": is_that_host}],
    ):
        each["metadata"]["labels"] = REVOKED_LABEL
        yield each


def own_pool_only() -> Iterator[Manifest]:
    """RBAC gives all hosts the same rights. This ties each to the pool in its certificate."""

    def label_is_ours(subject: str) -> str:
        label = f"{subject}.metadata.?labels[?'{POOL_LABEL}']"
        shortened = "size(variables.pool) > 63 && v.startsWith(variables.pool.substring(0, 46))"
        return f"{label}.optMap(v, v == variables.pool || {shortened}).orValue(true)"

    def is_bound_here(subject: str) -> str:
        return f"{subject}.spec.?machinePoolRef.?name.orValue('') == variables.pool"

    def only_own_side(status: type[Part], side: str, pool_field: str) -> str:
        is_that_side = f"oldObject.?status.?{pool_field}.orValue('') == variables.pool"
        others = [each.encode_name for each in fields(status) if each.name != side]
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
        (MachineMigration,): " || ".join(
            only_own_side(MigrationStatus, side, f"{side}Pool") for side in ("source", "target")
        ),
        (MachineRestore,): only_own_side(RestoreStatus, "host", "pool"),
        (MachineSnapshot,): f"{has_the_snapshot} && {is_kept('pool')} && {is_kept('machineUID')}",
        (BackupTarget,): (
            "oldObject.?status.?repository.orValue('') != oldObject.spec.repository"
            f" || {is_kept('repository')} && {is_kept('repositoryID')}"
        ),
        (NetworkInterface, Volume): (
            f"({label_is_ours('oldObject')} || {unclaimed}) && {label_is_ours('object')}"
        ),
    }
    user = "request.userInfo.username"
    resource_ = "request.resource.resource"
    has_certificate = f"{user}.startsWith('{POOL_USER_PREFIX}')"
    node = f"request.userInfo.?extra[?'{NODE_NAME}'][?0].orValue('')"
    conditions = {
        "host": f"{has_certificate} || {user}.matches('^system:serviceaccount:[^:]+:{AGENT}$')",
        "no-election": f"{resource_} != 'leases' || request.namespace == '{LEASE_NAMESPACE}'",
    }
    variables = {
        "pool": f"{has_certificate} ? {user}.substring({len(POOL_USER_PREFIX)}) : {node}",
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
    validations += [*_only_what_agents_write(), _only_own_labels()]
    yield from policy(
        _POLICY,
        matched,
        validations,
        matchConditions=[{"name": n, "expression": e} for n, e in conditions.items()],
        variables=[{"name": n, "expression": e} for n, e in variables.items()],
    )


def _only_own_labels() -> Manifest:
    """By others, a host could make itself a gateway, or draw Machines that select a pool."""
    is_own = f"k in {[TUNNEL_PORT, HAS_OVN]} || {_OWN_LABELS}.exists(p, k.startsWith(p))"
    new = "object.metadata.?labels.orValue({})"
    old = "(oldObject == null ? {} : oldObject.metadata.?labels.orValue({}))"
    granted = f"metadata.?annotations[?'{GRANTED_NETWORKS}'].orValue('-')"
    terms = [
        f"{new}.all(k, {is_own} || k in {old} && {old}[k] == {new}[k])",
        f"{old}.all(k, {is_own} || k in {new})",
        f"object.{granted} == (oldObject == null ? '-' : oldObject.{granted})",
    ]
    is_meant = f"request.resource.resource == '{MachinePool.PLURAL}' && object != null"
    return {
        "expression": f"!({is_meant}) || {' && '.join(terms)}",
        "message": "only an operator can give a pool that label, or that grant",
        "reason": "Forbidden",
    }


def _only_what_agents_write() -> Iterator[Manifest]:
    """A host that could edit its own Machine could name any Secret of that namespace in it."""

    def is_kept(path: str) -> str:
        return f"object.{path} == oldObject.{path}"

    def is_kept_but(path: str, may_change: str) -> str:
        """For a map. `may_change` is a test of the key `k`."""
        new, old = (f"{side}.{path}.orValue({{}})" for side in ("object", "oldObject"))
        has_no_new = f"{new}.all(k, {may_change} || k in {old} && {old}[k] == {new}[k])"
        return f"{has_no_new} && {old}.all(k, {may_change} || k in {new})"

    def annotation(key: str) -> str:
        return f"metadata.?annotations[?'{key}']"

    others = f"metadata.?finalizers.orValue([]).filter(f, f != '{AGENT_FINALIZER}')"
    is_ours = "(k.startsWith('poollet.dev/') || k.startsWith('common.ironcore.dev/'))"
    claim = "oldObject.spec.?machineRef.or(oldObject.spec.?claimRef)"
    keeps_claim = f"{is_kept('spec.?machineRef')} && {is_kept('spec.?claimRef')}"
    has_a_pool = f"oldObject.metadata.?labels[?'{POOL_LABEL}'].hasValue()"
    rules: dict[tuple[type[Object], ...], list[str]] = {
        (Machine,): [
            is_kept("spec"),
            is_kept("metadata.?labels"),
            is_kept(others),
            is_kept_but("metadata.?annotations", f"!{is_ours} || k in {_NOTES_OF_AGENTS}"),
        ],
        (NetworkInterface, Volume): [
            is_kept_but("?spec", "k in ['machineRef', 'claimRef', 'providerID']"),
            is_kept_but("metadata.?labels", f"k == '{POOL_LABEL}'"),
            is_kept("metadata.?annotations"),
            is_kept("metadata.?finalizers"),
            f"({has_a_pool} || !{claim}.hasValue() || {keeps_claim})",
        ],
        (MachinePool,): [
            is_kept("?spec.?taints"),
            *(is_kept(annotation(each)) for each in (FENCED, SWITCHED_OFF)),
        ],
    }
    for kinds, terms in rules.items():
        is_meant = f"request.resource.resource in {[kind.PLURAL for kind in kinds]}"
        yield {
            "expression": f"request.operation != 'UPDATE' || !({is_meant}) || {' && '.join(terms)}",
            "messageExpression": "'a host may not make this change to ' + variables.name",
            "reason": "Forbidden",
        }
