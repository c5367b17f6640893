"""From what `launch` is asked for to the objects that it must make. It changes nothing."""

import contextlib
import os
import re
import secrets
from dataclasses import dataclass
from typing import NamedTuple

from iri.images import is_imported, parse_image, shown
from poollet.api import compute, profiles, storage
from poollet.api.compute import SSH_USER, Machine, MachineClass, MachinePool, VolumeEntry
from poollet.api.core import ResourceQuota, Secret
from poollet.api.failover import FAILOVER, Failover
from poollet.api.images import MachineImage, image_key
from poollet.api.meta import DNS_LABEL, Key, Object, Ref
from poollet.api.operations.migrations import NOT_UNDER_IRONCORE
from poollet.api.profiles import PROFILE, MachineProfile, ProfileSpec
from poollet.api.quantity import exactly
from poollet.api.quotas import STORAGE
from poollet.base.errors import Fatal
from poollet.base.tasks import in_thread
from poollet.client.launching import networks
from poollet.client.launching.classes import class_named, class_with
from poollet.client.launching.first_boot import FirstBoot
from poollet.client.session import Session
from poollet.client.sizes import size_in
from poollet.kube.client import Scope, named
from poollet.kube.errors import Denied, NotServed

_USUAL_MEMORY = "1Gi"
_USUAL_DISK = "10Gi"  # where the image's own size will not do
_SSH_PROFILE = "ssh"
_DATA_KEY = "user-data"


@dataclass(frozen=True, kw_only=True)
class LaunchRequest:
    """The arguments of `launch`."""

    image: str
    name: str
    class_name: str
    cpus: str
    memory: str
    disk: str
    volume_class: str
    network: str
    subnet: str
    pool: str
    profile: str
    firmware: str
    needs_probe: bool
    is_iso: bool
    first_boot: FirstBoot
    failover: bool = False

    @property
    def is_installer(self) -> bool:
        named_so = re.search(r"\.iso(\.(gz|xz|zst))?$", shown(self.image), re.IGNORECASE)
        return self.is_iso or named_so is not None


class Plan(NamedTuple):
    """A Machine, the objects that it owns, and the shared ones that it needs."""

    shared: list[Object]  # later Machines use them too
    own: list[Object]  # they go with the Machine
    machine: Machine

    @property
    def objects(self) -> list[Object]:
        return [*self.shared, *self.own, self.machine]


async def plan_launch(session: Session, request: LaunchRequest) -> Plan:
    key = session.key(request.name or _name_from(request.image))
    await _check(session, request, key)
    machine_class = await _class_for(session, request)
    shared: list[Object] = [] if machine_class.uid else [machine_class]
    network = Key(key.namespace, request.network or networks.DEFAULT)
    if request.subnet or network.name == networks.DEFAULT:
        shared += await networks.new_network(session, network, request.subnet)
    nic = await networks.nic_on(session, network, coming=shared)

    # Those of a namesake that was just deleted may still be there.
    own_key = Key(key.namespace, f"{key.name}-{random_letters()}")
    own: list[Object] = [Secret(metadata=named(own_key), data={_DATA_KEY: request.first_boot.data})]
    annotations = {SSH_USER: request.first_boot.user} if request.first_boot.user else {}
    if request.failover:
        annotations[FAILOVER] = Failover.RESTART
    if request.is_installer or request.firmware:
        own.append(_own_profile(own_key, request))
        annotations[PROFILE] = own_key.name
    elif request.profile or request.needs_probe:
        profile = await _profile_for(session, request, key.namespace)
        if not profile.uid:
            shared.append(profile)
        annotations[PROFILE] = profile.name

    spec = compute.MachineSpec(
        machine_class_ref=Ref(name=machine_class.name),
        machine_pool_ref=Ref(name=request.pool) if request.pool else None,
        ignition_ref=compute.SecretKey(name=own_key.name, key=_DATA_KEY),
        network_interfaces=[nic],
        volumes=[await _root_disk(session, request, key.namespace)],
    )
    return Plan(shared, own, Machine(metadata=named(key, annotations=annotations), spec=spec))


async def require_free_name(session: Session, key: Key) -> None:
    if not DNS_LABEL.fullmatch(key.name):
        raise Fatal(f"{key.name[:80]!r} can't name a Machine: use up to 63 of a-z, 0-9 and -")
    if await session.kube.get(Machine, key):
        raise Fatal(f"Machine {key} exists already")


async def _check(session: Session, request: LaunchRequest, key: Key) -> None:
    if await in_thread(os.path.isfile, request.image) and re.search(r"[./]", request.image):
        raise Fatal(
            f"{request.image} is a file, which hosts can't see: give its URL, "
            f"or run `poollet image import NAME {request.image}` first"
        )
    image = parse_image(request.image)
    if request.is_installer and request.profile:
        raise Fatal("an ISO gets a profile of its own: edit that which --dry-run prints")
    if request.firmware and request.profile:
        raise Fatal("give either --firmware, or a --profile that has `firmware`")
    if request.failover and not request.volume_class:
        raise Fatal(
            "--failover needs --volume-class, since a local disk is lost with its host. "
            f"Or launch without it, and then run `poollet failover {key.name} --from-backup`"
        )
    if request.failover and await session.is_under_ironcore():
        raise Fatal(NOT_UNDER_IRONCORE)
    await require_free_name(session, key)
    if request.pool:
        pool = await session.kube.get(MachinePool, Key("", request.pool))
        if not pool:
            raise Fatal(f"there is no MachinePool {request.pool}")
        if is_imported(image) and not request.volume_class and not pool.may_have(str(image)):
            await _name_pools_with(session, str(image), pool)


async def _name_pools_with(session: Session, image: str, asked: MachinePool) -> None:
    """One that no pool tells of may have been imported just now, so its host is left to say."""
    with contextlib.suppress(Denied, NotServed):
        if await session.kube.get(MachineImage, image_key(image, asked.architecture)):
            return
    pools, _ = await session.kube.list(MachinePool)
    if others := [each.name for each in pools if each.may_have(image) and each != asked]:
        raise Fatal(
            f"image {image} was imported on {', '.join(others[:10])}, and not on {asked.name}: "
            "import it again with an operator's kubeconfig, and any host gets it"
        )


async def _class_for(session: Session, request: LaunchRequest) -> MachineClass:
    if request.class_name:
        return await class_named(session, request.class_name)
    memory = exactly(size_in("--memory", request.memory or _USUAL_MEMORY))
    return await class_with(session, {"cpu": request.cpus or "1", "memory": memory})


async def _profile_for(session: Session, request: LaunchRequest, namespace: str) -> MachineProfile:
    """One that is new has no UID."""
    key = Key(namespace, request.profile or _SSH_PROFILE)
    profile = await session.kube.get(MachineProfile, key)
    if not profile and request.profile:
        raise Fatal(f"there is no MachineProfile {key}")
    if not profile:
        return MachineProfile(metadata=named(key), spec=ProfileSpec(readiness_probe=_ssh_probe()))
    if request.needs_probe and not profile.spec.readiness_probe:
        raise Fatal(f"--wait ready needs a readinessProbe in {profile}")
    return profile


def _ssh_probe() -> profiles.Probe:
    return profiles.Probe(tcp=profiles.TcpProbe(port=22))


def _own_profile(key: Key, request: LaunchRequest) -> MachineProfile:
    installer = profiles.CdRom(name="installer", image=request.image)
    spec = ProfileSpec(
        firmware=request.firmware,
        screen=request.is_installer,
        cdroms=[installer] if request.is_installer else [],
        readiness_probe=_ssh_probe() if request.needs_probe else None,
    )
    return MachineProfile(metadata=named(key), spec=spec)


async def _root_disk(session: Session, request: LaunchRequest, namespace: str) -> VolumeEntry:
    size = request.disk
    if size:
        size = exactly(size_in("--disk", size))
    elif request.is_installer or request.volume_class or await _counts_disks(session, namespace):
        size = _USUAL_DISK
    image = "" if request.is_installer else request.image
    return disk_entry("root", size, image, request.volume_class)


def disk_entry(name: str, size: str, image: str = "", volume_class: str = "") -> VolumeEntry:
    if not volume_class:
        disk = compute.LocalDisk(image=image, size_limit=size or None)
        return VolumeEntry(name=name, local_disk=disk)
    spec = storage.VolumeSpec(
        volume_class_ref=Ref(name=volume_class),
        resources={"storage": size},
        data_source=storage.DataSource(os_image=storage.OSImage(image=image) if image else None),
    )
    volume = compute.EphemeralVolume(volume_template=storage.VolumeTemplate(spec=spec))
    return VolumeEntry(name=name, ephemeral=volume)


async def _counts_disks(session: Session, namespace: str) -> bool:
    with contextlib.suppress(Denied):
        quotas, _ = await session.kube.list(ResourceQuota, Scope(namespace))
        return any(STORAGE in quota.spec.hard for quota in quotas)
    return False


def _name_from(image: str) -> str:
    last_part = shown(image).rstrip("/").rpartition("/")[2].lower()
    word = re.match("[a-z0-9]{1,20}", last_part)
    return f"{word[0] if word else 'vm'}-{random_letters()}"


def random_letters() -> str:
    return secrets.token_hex(3)
