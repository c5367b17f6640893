"""Proves a backup: a throw-away Machine without NICs gets its disks, and must pass a probe."""

import time
from typing import TypeVar

from msgspec.structs import replace

from iri.keys import GUEST_READY
from poollet.api import compute, conditions, storage
from poollet.api.compute import CLASS_PREFIX, Machine, MachinePool, VolumeEntry
from poollet.api.core import Secret
from poollet.api.meta import Key, Object, Ref, TemplateMeta, timestamp
from poollet.api.operations.operation import FAILED, SUCCEEDED
from poollet.api.operations.restores import STARTS_FROM, BackupRef, MachineRestore, RestoreSpec
from poollet.api.profiles import PROFILE, MachineProfile, Probe, ProfileSpec, SerialProbe
from poollet.api.quantity import exactly, whole
from poollet.api.reasons import SnapshotReason
from poollet.api.snapshots import BOOT_LOG, BOOTED, VERIFIES, MachineSnapshot, Verify
from poollet.api.storage import Volume
from poollet.api.trash import SKIP_TRASH
from poollet.controller.framework.builder import has_annotation
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_machine
from poollet.controller.snapshots import retention
from poollet.kube.client import named
from poollet.kube.errors import Denied, Rejected
from poollet.kube.writes import write_status

T = TypeVar("T", bound=Object)
# In seconds.
_LOOK_AGAIN = 3.0
_FOR_THE_LOG = 15.0


class Verifications:
    """One at a time for each pool's backups, so that a night's do not take all capacity."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._machines = cluster.watch(Machine)
        self._restores = cluster.watch(MachineRestore)
        self._pools = cluster.watch(MachinePool)
        self._snapshots = cluster.index(MachineSnapshot, by_machine)
        self._booting = cluster.index(MachineSnapshot, _pool_if_booting)
        self._log_asked_at: dict[str, float] = {}  # by the Machine's UID
        cluster.for_kind(
            MachineSnapshot, "verify", self._reconcile, lambda c: c.subject.verify, workers=1
        ).watches(
            Machine,
            lambda machine: [machine.neighbour(machine.metadata.annotations.get(VERIFIES, ""))],
            has_annotation(VERIFIES),
        )

    async def _reconcile(self, snapshot: MachineSnapshot) -> float | None:
        if not (snapshot.verify and snapshot.is_backed_up):
            return None
        key = _key_for(snapshot)
        if snapshot.boot and not snapshot.is_booting:
            await self._clean_up(snapshot, key)
            return None
        if not snapshot.boot:
            series = retention.backups_beside(snapshot, self._snapshots[snapshot.machine_key])
            has_newer = any(each.verify and each.made_at > snapshot.made_at for each in series)
            if has_newer or not snapshot.has_backup:
                return None
            if self._booting[snapshot.status.pool]:
                return _LOOK_AGAIN
            await self._report(snapshot, SnapshotReason.BOOTING, f"Machine {key.name} tries it")
            return 0
        try:
            await self._try(snapshot, snapshot.verify, key)
        except (Denied, Rejected) as why:
            await self._report(snapshot, SnapshotReason.BOOT_FAILED, f"it can't be tried: {why}")
        return _LOOK_AGAIN

    async def _try(self, snapshot: MachineSnapshot, verify: Verify, key: Key) -> None:
        restore = await self._kube.get(MachineRestore, key)
        restore = restore or await self._kube.create(_restore_for(snapshot, key))
        machine = await self._kube.get(Machine, key)
        if machine and machine.metadata.annotations.get(VERIFIES) != snapshot.name:
            why = f"another Machine is named {key.name}"
            await self._report(snapshot, SnapshotReason.BOOT_FAILED, why)
        elif restore.status.phase == FAILED or (restore.is_over and not machine):
            why = (
                restore.status.ready.message if restore.status.phase == FAILED else "it was deleted"
            )
            await self._report(snapshot, SnapshotReason.BOOT_FAILED, f"it is not restored: {why}")
        elif restore.status.phase != SUCCEEDED:
            machine = machine or await self._kube.create(await self._machine_for(snapshot, key))
            if not await self._kube.get(MachineProfile, key):
                spec = await self._profile_for(snapshot, verify)
                profile = MachineProfile(metadata=named(key), spec=spec)
                await self._kube.create(_owned(profile, machine))
        elif machine:
            is_late = restore.status.seconds_since_end > verify.timeout_seconds
            await self._judge(snapshot, machine, is_late=is_late)

    async def _judge(self, snapshot: MachineSnapshot, machine: Machine, *, is_late: bool) -> None:
        probed = conditions.find(machine.status.conditions, GUEST_READY)
        has_booted = probed is not None and probed.status == "True"
        if not (has_booted or is_late):
            return
        log = machine.metadata.annotations.get(BOOT_LOG)
        if log is None:
            await self._kube.patch(machine, {"metadata": {"annotations": {BOOT_LOG: ""}}})
        asked_at = self._log_asked_at.setdefault(machine.uid, time.monotonic())
        if not log and time.monotonic() - asked_at < _FOR_THE_LOG:
            return
        if has_booted:
            await self._report(snapshot, SnapshotReason.BOOTED, "its backup has booted", log or "")
        else:
            why = machine.ready.message or (probed.message if probed else "it was not probed")
            message = f"its backup did not boot in time: {why}"
            await self._report(snapshot, SnapshotReason.BOOT_FAILED, message, log or "")
        del self._log_asked_at[machine.uid]

    async def _report(
        self, snapshot: MachineSnapshot, reason: SnapshotReason, message: str, log: str = ""
    ) -> None:
        booted = conditions.condition(BOOTED, reason is SnapshotReason.BOOTED, reason, message)
        merged = conditions.merged(snapshot.status.conditions, [booted], timestamp())
        status = replace(snapshot.status, conditions=merged, boot_log=log[-4096:])
        await write_status(self._kube, snapshot, status)
        source = self._machines.get(snapshot.machine_key)
        if source and reason is SnapshotReason.BOOT_FAILED:
            self._events.record(source, reason, f"{snapshot.name}: {message}", warning=True)

    async def _clean_up(self, snapshot: MachineSnapshot, key: Key) -> None:
        machine = self._machines.get(key)
        is_ours = machine and machine.metadata.annotations.get(VERIFIES) == snapshot.name
        for each in (machine if is_ours else None, self._restores.get(key)):
            if each and not each.deleting:
                await self._kube.delete(each)

    async def _machine_for(self, snapshot: MachineSnapshot, key: Key) -> Machine:
        then = snapshot.machine_then
        ref = then.spec.ignition_ref
        has_secret = ref and await self._kube.get(Secret, key._replace(name=ref.name))
        # Its own host is known to reach the target.
        pool = self._pools.get(Key("", snapshot.status.pool))
        resource = CLASS_PREFIX + then.spec.machine_class_ref.name
        fits = pool and whole(pool.status.allocatable.get(resource, 0))
        volumes = [each for each in then.spec.volumes if each.name in snapshot.status.disks]
        spec = replace(
            then.spec,
            power="On",
            machine_pool_ref=Ref(name=snapshot.status.pool) if fits else None,
            ignition_ref=ref if has_secret else None,
            network_interfaces=[],
            volumes=[await self._volume_for(snapshot, each) for each in volumes],
        )
        notes = {VERIFIES: snapshot.name, STARTS_FROM: key.name, PROFILE: key.name}
        metadata = named(key, annotations=notes | {SKIP_TRASH: "true"})
        return _owned(Machine(metadata=metadata, spec=spec), snapshot)

    async def _volume_for(self, snapshot: MachineSnapshot, entry: VolumeEntry) -> VolumeEntry:
        """It is always a new one."""
        size = snapshot.status.disks[entry.name]
        if entry.local_disk or entry.empty_disk:
            return entry.at_least(size)
        bare = VolumeEntry(name=entry.name, device=entry.device)
        name = snapshot.machine_then.object_name(entry)
        had = await self._kube.get(Volume, snapshot.neighbour(name))
        if not (had and had.is_served_by_controller):
            return replace(bare, local_disk=compute.LocalDisk(size_limit=exactly(size)))
        with_header = had.status.resources.get("storage", exactly(size))  # if it is encrypted
        spec = had.spec.for_a_copy(with_header, had.spec.encryption)
        template = storage.VolumeTemplate(
            metadata=TemplateMeta(annotations={VERIFIES: snapshot.name}), spec=spec
        )
        return replace(bare, ephemeral=compute.EphemeralVolume(volume_template=template))

    async def _profile_for(self, snapshot: MachineSnapshot, verify: Verify) -> ProfileSpec:
        name = snapshot.machine_then.metadata.annotations.get(PROFILE)
        had = await self._kube.get(MachineProfile, snapshot.neighbour(name)) if name else None
        spec = had.spec if had else ProfileSpec()
        probe = spec.readiness_probe
        if verify.serial_text or not probe or probe.tcp or probe.http:
            probe = Probe(serial=SerialProbe(text=verify.serial_text or "login:"))
        drives = [replace(drive, ejected=True) for drive in spec.cdroms]
        return replace(spec, readiness_probe=probe, cdroms=drives)


def _key_for(snapshot: MachineSnapshot) -> Key:
    machine = snapshot.spec.machine_ref.name[:40].rstrip(".-")
    return snapshot.neighbour(f"{machine}-verify-{snapshot.uid[:6]}")


def _restore_for(snapshot: MachineSnapshot, key: Key) -> MachineRestore:
    assert snapshot.spec.backup
    backup = BackupRef(target_ref=snapshot.spec.backup.target_ref, id=snapshot.id)
    spec = RestoreSpec(
        machine_ref=Ref(name=key.name), backup=backup, new_machine=True, keep_tpm=True
    )
    return _owned(MachineRestore(metadata=named(key), spec=spec), snapshot)


def _owned(subject: T, owner: Object) -> T:
    return replace(subject, metadata=replace(subject.metadata, owner_references=[owner.as_owner()]))


def _pool_if_booting(snapshot: MachineSnapshot) -> list[str]:
    return [snapshot.status.pool] if snapshot.is_booting and not snapshot.deleting else []
