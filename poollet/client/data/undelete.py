"""Makes a deleted Machine's objects again, and has its host give it the files in the trash."""

import contextlib

from msgspec.structs import replace

from poollet.api import compute, storage
from poollet.api.compute import Machine, VolumeEntry
from poollet.api.core import Namespace, Secret
from poollet.api.meta import Key, Object, TemplateMeta
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import NetworkInterface
from poollet.api.storage import CLONE_OF, UNDELETES_IMAGE, Volume
from poollet.api.trash import UNDELETES, DeletedMachine
from poollet.base.errors import Fatal
from poollet.client import waiting
from poollet.client.data.copy_plan import CopyPlanner, labels_of
from poollet.client.data.snapshots import snapshots_of
from poollet.client.data.trash import bundle_in
from poollet.client.launching import launch
from poollet.client.machine_waiting import wait_until
from poollet.client.session import Session
from poollet.client.waiting import FOR_THE_CONTROLLER, Pending
from poollet.kube.bundle import Bundle
from poollet.kube.client import named
from poollet.kube.errors import Conflict, Denied
from poollet.kube.kinds import is_namespace_going


async def undelete(
    session: Session, entry: DeletedMachine, *, wait: bool, timeout: float
) -> Machine:
    key = Key(entry.namespace, entry.name)
    present = await session.kube.get(Machine, key)
    if present and present.uid == entry.id and not present.deleting:  # from a backup of etcd
        if present.pool != entry.pool:
            raise Fatal(
                f"{key} is there, in pool {present.pool}: {entry.pool} has only an old copy"
            )
        machine = await session.edit(present, {"metadata": {"annotations": {UNDELETES: entry.id}}})
        if wait:
            await wait_until(session, machine, _has_its_vm, timeout)
        return machine
    if present and not present.deleting:
        raise Fatal(
            f"another Machine is named {key} now: delete it, then `poollet undelete {entry.id}`"
        )

    bundle = await bundle_in(session, entry)
    await waiting.wait(session, key.name, lambda: _what_is_still_going(session, bundle), timeout)
    with contextlib.suppress(Denied, Conflict):
        if not await session.kube.get(Namespace, Key("", key.namespace)):
            await session.kube.create(Namespace(metadata=named(Key("", key.namespace))))
    plan = await _Planner(session, bundle).plan(entry.pool)
    plan.machine.metadata.annotations[UNDELETES] = entry.id
    # A VM that is still there must not be stopped by a failure.
    machine = await launch.launch(
        session, plan, wait=wait, timeout=timeout, takes_back=bool(entry.deleted_at)
    )
    if wait and entry.snapshots:
        await waiting.wait(
            session, key.name, lambda: _unlisted(session, machine, entry), FOR_THE_CONTROLLER
        )
    return machine


class _Planner(CopyPlanner):
    """Its disks are where they were."""

    def __init__(self, session: Session, bundle: Bundle) -> None:
        listed = {each.name: 0 for each in bundle.machine.spec.volumes}
        whole = replace(bundle, disks=listed | bundle.disks)
        super().__init__(session, whole, bundle.machine.key)
        self._is_from_backup = False

    async def _first_boot(self) -> compute.SecretKey | None:
        ref = self._then.spec.ignition_ref
        if ref and await self._outlives_machine(ref.name):
            return ref
        return await super()._first_boot()

    async def _volume(self, entry: VolumeEntry) -> VolumeEntry:
        name = self._then.object_name(entry)
        if not name and self._bundle.disks[entry.name]:
            return await super()._volume(entry)
        had = self._bundle.volumes.get(name)
        if not name or (entry.volume_ref and await self._has_volume(name)):
            return entry
        if not (had and had.is_served_by_controller):
            self._session.progress.print(
                f'the data of volume "{entry.name}" was not poollet\'s to keep'
            )
            return entry
        encryption = had.spec.encryption
        if encryption and not await self._outlives_machine(encryption.secret_ref.name):
            copy = self._copy_of_secret(encryption.secret_ref.name, self._shared)
            encryption = replace(encryption, secret_ref=replace(encryption.secret_ref, name=copy))
        spec = replace(
            had.spec,
            claim_ref=None,
            data_source=storage.DataSource(),
            resources=had.status.resources or had.spec.resources,
            encryption=encryption,
        )
        annotations = {
            key: text for key, text in had.metadata.annotations.items() if key != CLONE_OF
        }
        annotations[UNDELETES_IMAGE] = had.status.volume_id
        if entry.volume_ref:
            metadata = named(had.key, labels=labels_of(had), annotations=annotations)
            self._shared.append(Volume(metadata=metadata, spec=spec))
            return entry
        meta = TemplateMeta(labels=labels_of(had), annotations=annotations)
        template = storage.VolumeTemplate(metadata=meta, spec=spec)
        return replace(entry, ephemeral=compute.EphemeralVolume(volume_template=template))

    async def _has_volume(self, name: str) -> bool:
        return await self._session.kube.get(Volume, self._then.neighbour(name)) is not None

    async def _outlives_machine(self, secret_name: str) -> bool:
        secret = await self._session.kube.get(Secret, self._then.neighbour(secret_name))
        return secret is not None and not (secret.deleting or secret.metadata.owner_references)


def _has_its_vm(machine: Machine) -> bool:
    return UNDELETES not in machine.metadata.annotations and machine.has_its_power


async def _what_is_still_going(session: Session, bundle: Bundle) -> Pending | None:
    """Its names and addresses are free only once that is gone."""
    machine = bundle.machine
    if await is_namespace_going(session.kube, machine.key.namespace):
        return Pending(f"the deletion of Namespace {machine.key.namespace} has yet to end")
    own_nics = [each for each in bundle.nics.values() if each.is_controlled_by(machine)]
    leftovers: list[Object] = [machine, *own_nics]
    for prefix in bundle.prefixes.values():
        if any(prefix.is_controlled_by(nic) for nic in own_nics):
            leftovers.append(prefix)
    for each in leftovers:
        now = await session.kube.get(type(each), each.key)
        is_going = now and (
            now.deleting or (isinstance(now, NetworkInterface | Prefix) and now.controller)
        )
        if now and now.uid == each.uid and is_going:
            return Pending(f"the deletion of {each} has yet to end")
    for prefix in bundle.prefixes.values():
        parent = await session.kube.get(Prefix, prefix.neighbour(prefix.parent_name))
        if parent and prefix in leftovers and prefix.uid in parent.status.holders.values():
            return Pending(f"{parent} has yet to take its address back")
    return None


async def _unlisted(session: Session, machine: Machine, entry: DeletedMachine) -> Pending | None:
    ready = {each.id for each in await snapshots_of(session, machine) if each.is_ready}
    if ready.issuperset(entry.snapshots):
        return None
    return Pending("it is back, but its snapshots are not listed yet")
