"""A Machine with all that it refers to. Backups and the trash store one, so fields only come."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from msgspec.structs import replace

from poollet.api.compute import Machine, MachineClass
from poollet.api.core import Secret
from poollet.api.meta import Key, Object, Part
from poollet.api.networks.ipam import Prefix, PrefixStatus
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.profiles import PROFILE, MachineProfile
from poollet.api.storage import Volume

T = TypeVar("T", bound=Object)


class Getter(Protocol):
    """Reads one object."""

    async def __call__(self, kind: type[T], key: Key, /) -> T | None: ...


class Bundle(Part):
    """Objects stand under their names. One that was gone by then is missing."""

    machine: Machine
    disks: dict[str, int]
    machine_class: MachineClass | None = None
    profile: MachineProfile | None = None
    secrets: dict[str, Secret] = {}  # first-boot data, and the keys of encrypted Volumes
    volumes: dict[str, Volume] = {}
    nics: dict[str, NetworkInterface] = {}
    networks: dict[str, Network] = {}
    prefixes: dict[str, Prefix] = {}  # those of the NICs' addresses, and their parents

    def over(self, earlier: "Bundle") -> "Bundle":
        """With what has gone since that one was made."""
        return replace(
            self,
            machine_class=self.machine_class or earlier.machine_class,
            profile=self.profile or earlier.profile,
            secrets=earlier.secrets | self.secrets,
            volumes=earlier.volumes | self.volumes,
            nics=earlier.nics | self.nics,
            networks=earlier.networks | self.networks,
            prefixes=earlier.prefixes | self.prefixes,
        )


async def bundle_of(get: Getter, machine: Machine, disks: dict[str, int]) -> Bundle:
    spec = machine.spec

    async def fetch(kind: type[T], names: Iterable[str]) -> dict[str, T]:
        found = [await get(kind, machine.neighbour(name)) for name in set(names)]
        return {each.name: _without_annotations_of_tools(each) for each in found if each}

    volumes = await fetch(Volume, map(machine.object_name, spec.volumes))
    nics = await fetch(NetworkInterface, map(machine.object_name, spec.network_interfaces))
    secret_names = [
        v.spec.encryption.secret_ref.name for v in volumes.values() if v.spec.encryption
    ]
    if spec.ignition_ref:
        secret_names.append(spec.ignition_ref.name)
    addresses = await fetch(Prefix, (name for nic in nics.values() for name in _prefixes_of(nic)))
    parents = await fetch(Prefix, (each.parent_name for each in addresses.values()))
    # A parent's status lists all its children.
    parents = {name: replace(each, status=PrefixStatus()) for name, each in parents.items()}
    profile_name = machine.metadata.annotations.get(PROFILE, "")
    return Bundle(
        machine=machine,
        disks=disks,
        machine_class=await get(MachineClass, Key("", spec.machine_class_ref.name)),
        profile=await get(MachineProfile, machine.neighbour(profile_name)),
        secrets=await fetch(Secret, secret_names),
        volumes=volumes,
        nics=nics,
        networks=await fetch(Network, (nic.spec.network_ref.name for nic in nics.values())),
        prefixes=addresses | parents,
    )


def _prefixes_of(nic: NetworkInterface) -> list[str]:
    return [nic.prefix_name(n) for n, source in enumerate(nic.spec.ips or ()) if source.ephemeral]


def own_annotations(subject: Object) -> dict[str, str]:
    """Less kubectl's copy of the whole object."""
    annotations = subject.metadata.annotations
    return {key: text for key, text in annotations.items() if not key.startswith("kubectl.")}


def _without_annotations_of_tools(subject: T) -> T:
    metadata = replace(subject.metadata, annotations=own_annotations(subject))
    return replace(subject, metadata=metadata)
