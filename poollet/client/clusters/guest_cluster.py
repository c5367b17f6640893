"""A cluster in guests: the objects that have its label."""

import contextlib
import datetime
from dataclasses import dataclass
from typing import Self, TypeVar

import yaml

from poollet.api.bootstrap import AUTHORITY_CERTIFICATE, AUTHORITY_KEY
from poollet.api.compute import Machine
from poollet.api.core import Secret
from poollet.api.fleets import MachineGroup
from poollet.api.meta import DNS_LABEL, Key, Object, metadata_of
from poollet.api.networks.networking import NetworkInterface
from poollet.api.networks.services import LoadBalancer
from poollet.api.profiles import MachineProfile
from poollet.base.errors import Fatal
from poollet.base.options import Endpoint
from poollet.base.pki import Identity, key_pem
from poollet.base.tasks import several_at_once
from poollet.client.clusters.plan import Plan
from poollet.client.machine_waiting import wait_until_gone
from poollet.client.recipes import CLUSTER_LABEL, RECIPE_LABEL, ROLE_LABEL, Recipe
from poollet.client.session import Session
from poollet.credentials.kubeconfig import certificate_user, cluster_entry, kubeconfig
from poollet.kube.client import Scope
from poollet.kube.errors import Conflict, NotServed

T = TypeVar("T", bound=Object)
_API_PORT = 6443


@dataclass(frozen=True)
class GuestCluster:
    """Finds and makes the objects of one such cluster."""

    session: Session
    key: Key

    @classmethod
    async def existing(cls, session: Session, name: str) -> Self:
        cluster = cls(session, session.key(name))
        if not (DNS_LABEL.fullmatch(cluster.key.name) and await cluster.parts()):
            raise Fatal(f"there is no cluster {str(cluster.key)[:140]}")
        return cluster

    @classmethod
    async def create(cls, session: Session, plan: Plan) -> Self:
        cluster = cls(session, plan.key)
        if await cluster.all_of(MachineGroup):
            raise Fatal(f"cluster {plan.key} exists: `cluster scale` changes its size")
        for kind in (MachineGroup, MachineProfile, LoadBalancer):
            await cluster._require_free_names(kind, plan)
        for each in plan.shared:
            with contextlib.suppress(Conflict):  # another command was quicker
                await session.kube.create(each)
        await session.kube.install(plan.own, "poollet-cluster")
        return cluster

    async def all_of(self, kind: type[T]) -> list[T]:
        scope = Scope(self.key.namespace, labels=f"{CLUSTER_LABEL}={self.key.name}")
        try:
            listed, _ = await self.session.kube.list(kind, scope)
        except NotServed:
            if kind is not MachineGroup:
                return []
            raise Fatal(
                "the API has no MachineGroups: apply `poollet manifests own-crds`"
            ) from None
        return sorted(listed, key=lambda each: (len(each.name), each.name))

    async def parts(self) -> list[Object]:
        """In the order of their deletion. Its keys go last, as its guests may still need them."""
        kinds = (MachineGroup, LoadBalancer, MachineProfile, metadata_of(Secret))
        return [each for kind in kinds for each in await self.all_of(kind)]

    async def group(self, role: str) -> MachineGroup:
        for group in await self.all_of(MachineGroup):
            if group.metadata.labels.get(ROLE_LABEL) == role:
                return group
        raise Fatal(f"cluster {self.key} has no MachineGroup with the label {ROLE_LABEL}={role}")

    async def scale(self, workers: int) -> None:
        await self.session.edit(await self.group("worker"), {"spec": {"replicas": workers}})

    async def losses(self) -> list[str]:
        """What its deletion destroys."""
        losses = []
        for group in await self.all_of(MachineGroup):
            if not (members := [each.name for each in group.status.members]):
                continue
            names = ", ".join(members) if len(members) < 4 else f"{members[0]} to {members[-1]}"
            loss = f"all disks and snapshots of {names}"
            recipe = group.metadata.labels.get(RECIPE_LABEL, "")
            if group.metadata.labels.get(ROLE_LABEL) == "control" and recipe in Recipe.NAMES:
                loss += f", with {Recipe.named(recipe).state_holds}"
            losses.append(loss)
        if secrets := await self.all_of(metadata_of(Secret)):
            losses.append(f"the keys in the Secrets {', '.join(each.name for each in secrets)}")
        return losses

    async def delete(self, timeout: float | None) -> None:
        machines = await self.all_of(Machine)
        for each in await self.parts():
            await self.session.kube.delete(each)
        if timeout:
            await several_at_once(wait_until_gone(self.session, each, timeout) for each in machines)

    async def _require_free_names(self, kind: type[Object], plan: Plan) -> None:
        for each in plan.own:
            if each["kind"] == kind.kind_name():
                key = Key(self.key.namespace, each["metadata"]["name"])
                other = await self.session.kube.get(kind, key)
                if other and other.metadata.labels.get(CLUSTER_LABEL) != self.key.name:
                    raise Fatal(f"{other} exists, and is not of this cluster: choose another name")


async def admin_kubeconfig(cluster: GuestCluster, lifetime: float) -> str:
    kube = cluster.session.kube
    name = cluster.key.name
    control = await cluster.group("control")
    if control.metadata.labels.get(RECIPE_LABEL) != "kubernetes":
        raise Fatal(f"{name} is no Kubernetes cluster")
    secret = await kube.get(Secret, control.neighbour(f"{name}-authority"))
    balancer = await kube.get(LoadBalancer, control.neighbour(f"{name}-api"))
    nic = await kube.get(NetworkInterface, control.neighbour(f"{control.member_name(0)}-eth0"))
    addressed = balancer or nic
    if not (secret and addressed and addressed.status.ips):
        raise Fatal(f"{name} has no authority or no address yet: see `poollet cluster status`")
    if not balancer:
        cluster.session.progress.print("without OVN, only the host of its control plane reaches it")
    try:
        authority = Identity.parse(secret.data[AUTHORITY_CERTIFICATE] + secret.data[AUTHORITY_KEY])
    except (KeyError, ValueError):
        raise Fatal(f"{secret} has no certificate with an EC key") from None
    admin = authority.issue("admin", "system:masters", (), datetime.timedelta(seconds=lifetime))
    server = f"https://{Endpoint(addressed.status.ips[0], _API_PORT)}"
    entry = cluster_entry(server, authority.certificate_pem)
    return yaml.safe_dump(
        kubeconfig(entry, certificate_user(admin.certificate_pem, key_pem(admin.key)))
    )
