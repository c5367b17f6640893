"""From what `cluster create` is asked for to its manifests. It changes nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from iri.images import parse_image
from poollet.api import compute, storage
from poollet.api.compute import MachineClass, NicEntry, VolumeEntry
from poollet.api.meta import Key, Object, Ref
from poollet.api.networks.networking import Network
from poollet.api.quantity import whole
from poollet.base.errors import Fatal
from poollet.client.launching import networks
from poollet.client.launching.classes import class_named, class_with
from poollet.client.recipes import Recipe, Sizes
from poollet.client.session import Session
from poollet.kube.client import manifest

_NAME = re.compile(r"[a-z]([-a-z0-9]{0,38}[a-z0-9])?")
_STATE_SIZE = "8Gi"
_LEAST_DISK = "4Gi"


@dataclass(frozen=True, kw_only=True)
class ClusterRequest:
    """The arguments of `cluster create`."""

    recipe: str
    name: str
    workers: int
    control_plane: int
    image: str
    worker_class: str
    control_class: str
    disk: str
    volume_class: str
    network: str
    ssh_keys: Sequence[str]


class Plan(NamedTuple):
    """A cluster's own manifests, and the shared objects that it needs."""

    key: Key
    shared: list[Object]  # classes and a Network that are missing
    own: list[dict[str, Any]]

    @property
    def manifests(self) -> list[dict[str, Any]]:
        return [*map(manifest, self.shared), *self.own]


async def plan_cluster(session: Session, request: ClusterRequest) -> Plan:
    recipe = Recipe.named(request.recipe)
    key = session.key(request.name)
    _check(request, recipe, key)
    control = await _class_for(session, request.control_class, recipe.control, "control plane")
    worker = await _class_for(session, request.worker_class, recipe.worker, "workers")
    shared: list[Object] = list({c.name: c for c in (control, worker) if not c.uid}.values())
    network = Key(key.namespace, request.network or networks.DEFAULT)
    if network.name == networks.DEFAULT:
        shared += await networks.default_network(session, key.namespace)
    nic = await networks.nic_on(session, network, coming=shared)
    _require_addresses(nic, network)
    found = await session.kube.get(Network, network)
    is_on_ovn = found is not None and found.asks_for_ovn
    if request.control_plane > 1 and not is_on_ovn:
        raise Fatal(
            f"{request.control_plane} members need a LoadBalancer in front of them: "
            "give a --network that is on OVN"
        )
    answers = {
        "name": key.name,
        "recipe": request.recipe,
        "workers": request.workers,
        "control-plane": request.control_plane,
        "image": request.image,
        "disk": request.disk,
        "control-class": control.name,
        "worker-class": worker.name,
        "network": network.name,
        "nic": msgspec.to_builtins(nic),
        "state-disk": msgspec.to_builtins(_state_disk(request.volume_class)),
        "ssh-keys": [each.replace("$", "$$") for each in request.ssh_keys],
        "spread": None if await session.is_under_ironcore() else {"over": "pools"},
    }
    own = recipe.manifests(answers, is_on_ovn=is_on_ovn)
    for each in own:
        each["metadata"]["namespace"] = key.namespace
    return Plan(key, shared, own)


def _check(request: ClusterRequest, recipe: Recipe, key: Key) -> None:
    if not _NAME.fullmatch(key.name):
        raise Fatal(
            f"{key.name[:80]!r} can't name a cluster: use up to 40 of a-z, 0-9 and -, "
            "and start with a letter"
        )
    if request.control_plane not in recipe.control_plane_sizes:
        sizes = " or ".join(map(str, recipe.control_plane_sizes))
        is_even = request.control_plane % 2 == 0 and len(recipe.control_plane_sizes) > 1
        why = ": an even number survives no more failures than one fewer" if is_even else ""
        raise Fatal(f"the control plane of {request.recipe} has {sizes} members{why}")
    if whole(request.disk) < whole(_LEAST_DISK):
        raise Fatal(f"--disk must be at least {_LEAST_DISK}, to hold the image")
    parse_image(request.image)


async def _class_for(session: Session, name: str, sizes: Sizes, role: str) -> MachineClass:
    if not name:
        return await class_with(session, sizes.usual)
    found = await class_named(session, name)
    if found.validation_error:
        raise Fatal(found.validation_error)
    for resource, least in sizes.least.items():
        has = found.capabilities[resource]
        if whole(has) < whole(least):
            raise Fatal(
                f"{found} is too small for the {role}: its {resource} is {has}, "
                f"and must be at least {least}"
            )
    return found


def _require_addresses(nic: NicEntry, network: Key) -> None:
    template = nic.ephemeral.network_interface_template if nic.ephemeral else None
    if not (template and template.spec.ip_families == ["IPv4"]):
        raise Fatal(
            f"members need fixed addresses, so Network {network} needs an IPv4 Prefix of its name"
        )


def _state_disk(volume_class: str) -> VolumeEntry:
    if not volume_class:
        disk = compute.EmptyDisk(size_limit=_STATE_SIZE)
        return VolumeEntry(name="state", device="odb", empty_disk=disk)
    spec = storage.VolumeSpec(
        volume_class_ref=Ref(name=volume_class), resources={"storage": _STATE_SIZE}
    )
    volume = compute.EphemeralVolume(volume_template=storage.VolumeTemplate(spec=spec))
    return VolumeEntry(name="state", device="odb", ephemeral=volume)
