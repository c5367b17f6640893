"""Lets each host read, by their names, the Secrets that its own Machines use.

No name comes from a field that a host can write, or it could name any Secret itself.
"""

import datetime
from collections.abc import Hashable, Iterator
from typing import Any

from poollet.api.compute import Machine
from poollet.api.core import Lease
from poollet.api.meta import DNS_NAME, Key, metadata_of
from poollet.api.operations.restores import MachineRestore
from poollet.api.rights import (
    ASKING_LASTS,
    ASKS_TARGET,
    HOST_LABEL,
    RBAC,
    Role,
    RoleBinding,
    grant_name,
    pool_as_subject,
    pool_of_grant,
)
from poollet.api.snapshots import BackupTarget, MachineSnapshot
from poollet.api.storage import Volume
from poollet.controller.framework.cluster import Cluster
from poollet.controller.hosts.revocations import Revocations
from poollet.controller.hosts.roles import OURS
from poollet.kube.client import Scope, named

TargetUser = MachineRestore | MachineSnapshot | Lease
_TARGET_USERS: dict[Any, Scope] = {
    MachineRestore: Scope(),
    MachineSnapshot: Scope(),
    Lease: Scope(labels=ASKS_TARGET),
}


class SecretGrants:
    """Its keys are those of the Roles: one for each namespace and pool."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._machines = cluster.index(Machine, _terms_of)
        self._target_users = [
            cluster.index(kind, _target_terms, scope) for kind, scope in _TARGET_USERS.items()
        ]
        self._roles = cluster.watch(Role, scope=OURS)
        self._bindings = cluster.watch(metadata_of(RoleBinding), scope=OURS)
        self._volumes = cluster.watch(Volume)
        self._targets = cluster.watch(BackupTarget)
        self._controller = (
            cluster.for_keys("secret-grant", self._reconcile)
            .watches(Role, lambda role: [role.key], scope=OURS)
            .watches(metadata_of(RoleBinding), lambda binding: [binding.key], scope=OURS)
            .watches(Machine, lambda machine: [_grant_key(machine)] if machine.pool else [])
            .watches(Volume, lambda volume: map(_grant_key, self._machines["lists", volume.key]))
            .watches(BackupTarget, self._grants_of_target)
        )
        for kind, scope in _TARGET_USERS.items():
            self._controller.watches(kind, self._grants_of_user, scope=scope)
        self._revocations = Revocations(cluster, self._wake_pool)

    async def _reconcile(self, key: Key) -> float | None:
        pool_name = pool_of_grant(key)
        role = self._roles.get(key)
        binding = self._bindings.get(key)
        of_targets = set(self._of_targets(key.namespace, pool_name))
        names = sorted({*self._of_machines(key), *of_targets} - {""})
        if not names or self._revocations.has(pool_name):  # a rule without names is for all
            for each in filter(None, (binding, role)):
                await self._kube.delete(each)
            return None
        metadata = named(key, labels=HOST_LABEL)
        rule = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch"]}
        rules = [rule | {"resourceNames": names}]
        if not role or role.rules != rules:
            await self._kube.apply(Role(metadata=metadata, rules=rules), "poollet")
        if not binding:
            ref = {"apiGroup": RBAC, "kind": "Role", "name": key.name}
            new = RoleBinding(
                metadata=metadata, role_ref=ref, subjects=[pool_as_subject(pool_name)]
            )
            await self._kube.apply(new, "poollet")
        return ASKING_LASTS / 10 if of_targets else None

    def _of_machines(self, key: Key) -> Iterator[str]:
        for machine in self._machines["in", key]:
            if machine.spec.ignition_ref:
                yield machine.spec.ignition_ref.name
            for volume in filter(None, map(self._volumes.get, _volume_keys(machine))):
                for holder in (volume.status.access, volume.spec.encryption):
                    if holder and holder.secret_ref:
                        yield holder.secret_ref.name

    def _of_targets(self, namespace: str, pool_name: str) -> Iterator[str]:
        for target in self._targets.objects.values():
            users = self._users((target.name, pool_name))
            if target.secret_key.namespace == namespace and any(
                target.allows(user.key.namespace) and not _has_lapsed(user) for user in users
            ):
                yield target.secret_key.name

    def _users(self, term: Hashable) -> list[TargetUser]:
        return [user for index in self._target_users for user in index[term]]

    def _grants_of_user(self, user: TargetUser) -> Iterator[Key]:
        for target_name, pool_name in _target_and_pool(user):
            if target := self._targets.get(Key("", target_name)):
                yield Key(target.secret_key.namespace, grant_name(pool_name))

    def _grants_of_target(self, target: BackupTarget) -> Iterator[Key]:
        for user in self._users(target.name):
            for _, pool_name in _target_and_pool(user):
                yield Key(target.secret_key.namespace, grant_name(pool_name))

    def _wake_pool(self, pool_name: str) -> None:
        held = [key for key in self._roles.objects if pool_of_grant(key) == pool_name]
        for key in {*held, *map(_grant_key, self._machines["on", pool_name])}:
            self._controller.wake(key)


def _grant_key(machine: Machine) -> Key:
    return machine.neighbour(grant_name(machine.pool))


def _volume_keys(machine: Machine) -> list[Key]:
    names = filter(None, map(machine.object_name, machine.spec.volumes))
    return [machine.neighbour(name) for name in names]


def _terms_of(machine: Machine) -> set[Hashable]:
    if not machine.pool:
        return set()
    listed = (("lists", key) for key in _volume_keys(machine))
    return {("in", _grant_key(machine)), ("on", machine.pool), *listed}


def _target_terms(user: TargetUser) -> list[Hashable]:
    return [term for pair in _target_and_pool(user) for term in (pair, pair[0])]


def _target_and_pool(user: TargetUser) -> list[tuple[str, str]]:
    """Their names, while the pool needs the target."""
    target_name = ""
    if isinstance(user, Lease):
        target_name = user.metadata.annotations.get(ASKS_TARGET, "")
        pool_name = user.spec.holder_identity
    elif isinstance(user, MachineRestore):
        if user.spec.backup and not user.is_over:
            target_name = user.spec.backup.target_ref.name
        pool_name = user.status.pool
    else:
        if user.spec.backup and (user.is_pending or user.is_ready) and not user.is_backed_up:
            target_name = user.spec.backup.target_ref.name
        pool_name = user.status.pool
    return [(target_name, pool_name)] if target_name and DNS_NAME.fullmatch(pool_name) else []


def _has_lapsed(user: TargetUser) -> bool:
    age = datetime.datetime.now(datetime.UTC) - user.made_at
    return isinstance(user, Lease) and age.total_seconds() > ASKING_LASTS
