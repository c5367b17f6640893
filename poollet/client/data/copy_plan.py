"""From a bundle to the objects of a Machine that starts from its disks. It changes nothing.

A clone is a new Machine beside its source. A revival is the Machine itself, after its loss.
"""

from typing import NamedTuple

from msgspec.structs import replace

from poollet.api import compute, storage
from poollet.api.compute import (
    GUEST_ADDRESSES,
    HOLD,
    RESTART,
    RESTARTED,
    Machine,
    MachineClass,
    NicEntry,
    VolumeEntry,
)
from poollet.api.core import Secret
from poollet.api.failover import RECOVERED_FROM
from poollet.api.fleets import MEMBER
from poollet.api.meta import POOL_LABEL, Key, Object, Ref, TemplateMeta
from poollet.api.networks.dns import DNS_NAME_ANNOTATION
from poollet.api.operations.evictions import OF_A_FLEET
from poollet.api.operations.resizes import RESIZE, RESIZE_REFUSED
from poollet.api.operations.restores import IMPORTED_FROM, STARTS_FROM
from poollet.api.profiles import PROFILE, MachineProfile
from poollet.api.quantity import exactly, whole
from poollet.api.snapshots import BOOT_LOG, LOST_SNAPSHOTS, VERIFIES
from poollet.api.storage import CLONE_OF, Volume
from poollet.api.trash import PROTECTED, SKIP_TRASH, UNDELETES
from poollet.base.errors import Fatal
from poollet.client.data.copy_nics import NicCopies
from poollet.client.launching import networks
from poollet.client.launching.classes import class_with, is_volume_class_known
from poollet.client.launching.plan import Plan, random_letters
from poollet.client.session import Session
from poollet.kube.bundle import Bundle
from poollet.kube.client import named

_OF_ITS_PAST = (
    *(RESTART, RESTARTED, STARTS_FROM, RESIZE, RESIZE_REFUSED, GUEST_ADDRESSES, HOLD),
    *(LOST_SNAPSHOTS, SKIP_TRASH, UNDELETES, RECOVERED_FROM, VERIFIES, BOOT_LOG),
)


class CloneOptions(NamedTuple):
    """How a clone is to differ from its source."""

    network: str = ""  # for all its NICs
    starts: bool = True
    keeps_tpm: bool = False


AS_IT_WAS = CloneOptions()


class CopyPlanner:
    """`snapshot_id` is that of the MachineSnapshot. Without one, the disks come from a backup."""

    def __init__(
        self,
        session: Session,
        bundle: Bundle,
        key: Key,
        snapshot_id: str = "",
        how: CloneOptions = AS_IT_WAS,
    ) -> None:
        self._how = how
        self._is_abroad = key.namespace != bundle.machine.key.namespace
        self._session = session
        self._bundle = bundle
        self._then = bundle.machine
        self._key = key
        self._is_from_backup = not snapshot_id
        self._snapshot_id = snapshot_id
        self._is_revival = key == bundle.machine.key
        self._shared: list[Object] = []
        self._own: list[Object] = []

    async def plan(self, pool: str) -> Plan:
        """Without a pool, the scheduler chooses."""
        then = self._then
        volumes = [each for each in then.spec.volumes if each.name in self._bundle.disks]
        spec = replace(
            then.spec,
            machine_class_ref=Ref(name=await self._class()),
            machine_pool_ref=Ref(name=pool) if pool else None,
            ignition_ref=await self._first_boot(),
            network_interfaces=[await self._nic(each) for each in then.spec.network_interfaces],
            volumes=[await self._volume(each) for each in volumes],
        )
        dropped = {*_OF_ITS_PAST, *OF_A_FLEET, MEMBER}
        annotations = {k: text for k, text in then.metadata.annotations.items() if k not in dropped}
        labels = dict(then.metadata.labels)
        if PROFILE in annotations:
            annotations[PROFILE] = await self._profile(annotations[PROFILE])
        if not self._is_revival:
            spec = replace(spec, guest_config=None, power="On" if self._how.starts else "Off")
            annotations.pop(IMPORTED_FROM, None)
            annotations.pop(DNS_NAME_ANNOTATION, None)
            labels.pop(PROTECTED, None)
        metadata = named(self._key, labels=labels, annotations=annotations)
        return Plan(self._shared, self._own, Machine(metadata=metadata, spec=spec))

    async def _nic(self, entry: NicEntry) -> NicEntry:
        session = self._session
        if not (self._how.network or self._is_abroad):
            nics = NicCopies(session, self._bundle, self._shared, keeps_addresses=self._is_revival)
            return await nics.copy(entry)
        had = self._bundle.nics.get(self._then.object_name(entry))
        name = self._how.network or (had.network_key.name if had else networks.DEFAULT)
        return await networks.nic_making_default(
            session, Key(self._key.namespace, name), self._shared, entry.name
        )

    async def _class(self) -> str:
        had = self._bundle.machine_class
        name = self._then.spec.machine_class_ref.name
        present = await self._session.kube.get(MachineClass, Key("", name))
        if present and (not had or present.capabilities == had.capabilities):
            return name
        if not had:
            raise Fatal(f"its MachineClass {name} is gone: make it again")
        if len(had.capabilities) > 2 and not present:  # it has devices
            found = MachineClass(metadata=named(had.key), capabilities=had.capabilities)
        else:
            found = await class_with(self._session, had.capabilities)
        if not found.uid:
            self._shared.append(found)
        return found.name

    async def _profile(self, name: str) -> str:
        """One that belongs to its Machine, as an installer's does, is not shared."""
        had = self._bundle.profile
        key = Key(self._key.namespace, name)
        present = await self._session.kube.get(MachineProfile, key)
        is_namesake = self._is_abroad and present and had and present.spec != had.spec
        if present and not (present.controller or is_namesake):
            return name
        if not had:
            raise Fatal(f"its MachineProfile {key} is gone: make it again")
        spec = had.spec
        if self._is_from_backup and any(not drive.ejected for drive in spec.cdroms):
            self._session.progress.print(
                "its CD-ROMs are ejected, since no backup has their images"
            )
            spec = replace(spec, cdroms=[replace(drive, ejected=True) for drive in spec.cdroms])
        if present or had.controller:
            self._own.append(MachineProfile(metadata=named(self._new_key()), spec=spec))
            return self._own[-1].name
        self._shared.append(MachineProfile(metadata=named(key), spec=spec))
        return name

    async def _first_boot(self) -> compute.SecretKey | None:
        ref = self._then.spec.ignition_ref
        if ref and ref.name in self._bundle.secrets:
            return replace(ref, name=self._copy_of_secret(ref.name, self._own))
        if ref:
            self._session.progress.print(
                f"it gets no first-boot data, since Secret {ref.name} was gone"
            )
        return None

    async def _volume(self, entry: VolumeEntry) -> VolumeEntry:
        size = self._bundle.disks[entry.name]
        if entry.local_disk or entry.empty_disk:
            return entry.at_least(size)
        had = self._bundle.volumes.get(self._then.object_name(entry))
        if not had:
            raise Fatal(f'the Volume behind its volume "{entry.name}" is gone')
        if self._is_abroad:
            raise Fatal(f"{had} can be cloned only in its own namespace: see `image publish`")
        if not self._is_from_backup:
            if not had.is_served_by_controller:
                raise Fatal(f"another provider serves {had}, so only a backup of it can be cloned")
        elif not await is_volume_class_known(self._session, had.class_name):
            return self._as_local_disk(entry, had, size)
        return await self._as_volume(entry, had, size)

    def _as_local_disk(self, entry: VolumeEntry, had: Volume, size: int) -> VolumeEntry:
        lack = f"there is no VolumeClass {had.class_name}" if had.class_name else "it had no class"
        if had.spec.encryption:
            raise Fatal(f'volume "{entry.name}" is encrypted, so it must be in Ceph, and {lack}')
        self._session.progress.print(f'volume "{entry.name}" becomes a local disk, since {lack}')
        disk = compute.LocalDisk(size_limit=exactly(size))
        return VolumeEntry(name=entry.name, device=entry.device, local_disk=disk)

    async def _as_volume(self, entry: VolumeEntry, had: Volume, size: int) -> VolumeEntry:
        """It is always a new one. A Volume that has outlived the Machine is never overwritten."""
        outlives_its_machine = self._is_revival and not entry.ephemeral
        encryption = None
        if had.spec.encryption:
            keeper = self._shared if outlives_its_machine else self._own
            name = self._copy_of_secret(had.spec.encryption.secret_ref.name, keeper)
            encryption = storage.Encryption(secret_ref=Ref(name=name))
        if encryption and had.is_served_by_controller:  # `size` counts its header too
            size = whole(had.status.resources["storage"])
        spec = had.spec.for_a_copy(exactly(size), encryption)
        bare = VolumeEntry(name=entry.name, device=entry.device)
        if outlives_its_machine:
            is_taken = await self._session.kube.get(Volume, had.key)
            key = self._new_key() if is_taken else had.key
            self._shared.append(Volume(metadata=named(key, labels=labels_of(had)), spec=spec))
            return replace(bare, volume_ref=Ref(name=key.name))
        source = {CLONE_OF: f"{had.name}@{self._snapshot_id}"} if self._snapshot_id else {}
        template = storage.VolumeTemplate(metadata=TemplateMeta(annotations=source), spec=spec)
        return replace(bare, ephemeral=compute.EphemeralVolume(volume_template=template))

    def _copy_of_secret(self, name: str, keeper: list[Object]) -> str:
        if name not in self._bundle.secrets:
            raise Fatal(f"its Secret {name} is gone")
        keeper.append(Secret(metadata=named(self._new_key()), data=self._bundle.secrets[name].data))
        return keeper[-1].name

    def _new_key(self) -> Key:
        return Key(self._key.namespace, f"{self._key.name}-{random_letters()}")


def labels_of(volume: Volume) -> dict[str, str]:
    return {key: text for key, text in volume.metadata.labels.items() if key != POOL_LABEL}
