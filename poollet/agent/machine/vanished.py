"""What becomes of a VM, and of claims, whose Machine is not in the cache."""

import contextlib
from collections.abc import Mapping, Sequence

import structlog

from iri import keys
from iri.ownership import is_moving, is_orphan, mark_as_orphan
from iri.service import RuntimeService, Unsupported
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1.extension_pb2 import Update
from poollet.agent.machine.claims import Claimable, Claims
from poollet.agent.machine.deletion import KIND_IS_GOING
from poollet.agent.machine.matching import key_in, machine_uid, name_labels
from poollet.agent.machine.vm_calls import OUTLIVES_MACHINE, delete_vm, mark_as_outliving
from poollet.api.compute import SWITCHED_OFF, Machine, MachinePool
from poollet.api.meta import Key
from poollet.api.trash import UNDELETES
from poollet.kube.client import Kube
from poollet.kube.errors import NotServed
from poollet.kube.informer import Change
from poollet.kube.kinds import is_kind_going

log = structlog.get_logger()


class Vanished:
    """Only a deletion that was seen, and that the API confirms, deletes a VM."""

    def __init__(self, kube: Kube, runtime: RuntimeService, claims: Claims, pool_name: str) -> None:
        self._pool_name = pool_name
        self._kube = kube
        self._runtime = runtime
        self._claims = claims
        self._seen_deleted: dict[Key, dict[str, Machine]] = {}  # and then by UID
        self._reported: dict[Key, set[str]] = {}  # the IDs of orphans that were logged

    def saw(self, change: Change[Machine]) -> None:
        if change.what == "deleted":
            self._seen_deleted.setdefault(change.subject.key, {})[change.subject.uid] = (
                change.subject
            )

    async def settle(self, key: Key, cached: Machine | None, vms: Sequence[iri.Machine]) -> None:
        """Deals with the VMs and claims under this name that are not the cached Machine's."""
        current = cached.uid if cached else ""
        strays = [vm for vm in vms if machine_uid(vm) != current]
        claims = [c for c in self._claims.held_under(key) if c.claim and c.claim.uid != current]
        # The deletion of `cached` itself is newer than this view, and is left for the next.
        seen_deleted = dict(self._seen_deleted.get(key, {}))
        seen_deleted.pop(current, None)
        if strays or claims:
            await self._settle(key, strays, claims, seen_deleted)
        else:
            self._reported.pop(key, None)
        for uid in seen_deleted:
            del self._seen_deleted[key][uid]
        if not self._seen_deleted.get(key):
            self._seen_deleted.pop(key, None)

    async def _settle(
        self,
        key: Key,
        strays: list[iri.Machine],
        claims: list[Claimable],
        seen_deleted: Mapping[str, Machine],
    ) -> None:
        try:
            live = await self._kube.get(Machine, key)
            kind_is_going = await is_kind_going(self._kube, Machine)
        except NotServed:
            live = None
            kind_is_going = True
        for vm in strays:
            uid = machine_uid(vm)
            own = live if live and live.uid == uid else None
            if vm.metadata.deleted_at or (own and own.pool == self._pool_name):
                continue
            if await is_moving(self._runtime, vm):
                continue
            # Its Machine went with the CRD, which may be back by now.
            is_spared = kind_is_going or OUTLIVES_MACHINE in vm.metadata.annotations
            if own and await self._has_failed_over(own, vm):
                log.info("its Machine has failed over with all its data, so the VM here goes")
                await self._runtime.purge_vm(vm.metadata.id)
            elif own:
                await self._orphan(key, vm, _not_bound_here(own))
                await self._claims.secure(own, vm)
            elif uid in seen_deleted and not is_spared:
                log.info("its Machine was deleted by force, so the VM goes too")
                await delete_vm(self._kube, self._runtime, seen_deleted[uid], vm)
            else:
                if kind_is_going:
                    await mark_as_outliving(self._runtime, vm)
                await self._orphan(key, vm, KIND_IS_GOING if is_spared else "")
        followed = live.uid if live and live.pool == self._pool_name else None
        abandoned = (c for c in claims if c.claim and c.claim.uid != followed)
        await self._claims.release(abandoned, strays)

    async def adopt_offered(self, machine: Machine) -> list[iri.Machine]:
        """Gives a Machine that has no VM the orphan that an operator has offered to it, if any."""
        offered = await self._runtime.list_machines(labels={keys.OFFERED_TO: str(machine.key)})
        if former_uid := machine.metadata.annotations.get(UNDELETES):
            labels = name_labels(machine.key) | {keys.MACHINE_UID: former_uid}
            namesakes = await self._runtime.list_machines(labels=labels)
            offered += [vm for vm in namesakes if OUTLIVES_MACHINE in vm.metadata.annotations]
        for vm in offered:
            if not vm.metadata.deleted_at and (former := key_in(vm.metadata.labels)):
                # The claims first, or they would be free for a moment while the VM has the devices.
                await self._claims.hand_over(former, machine_uid(vm), machine)
                labels = name_labels(machine.key) | {keys.MACHINE_UID: machine.uid}
                outlives = OUTLIVES_MACHINE in vm.metadata.annotations  # until it is relabelled
                mark = {OUTLIVES_MACHINE: "true"} if outlives else {}
                await self._runtime.update_machine_annotations(vm.metadata.id, mark)
                await self._runtime.update_vm(vm.metadata.id, Update(labels={"labels": labels}))
                log.info("adopted an orphan", vm=vm.metadata.id)
                return await self._runtime.list_machines(vm.metadata.id)
        return []

    async def _has_failed_over(self, machine: Machine, vm: iri.Machine) -> bool:
        """And nothing of it is only here, as a TPM's latest state could be."""
        if not machine.pool or machine.status.vm_id != vm.metadata.id:
            return False
        in_ceph = vm.spec.volumes and all(each.HasField("connection") for each in vm.spec.volumes)
        if not in_ceph or vm.status.state not in (iri.MACHINE_PENDING, iri.MACHINE_SUSPENDED):
            return False
        pool = await self._kube.get(MachinePool, Key("", self._pool_name))
        if not (pool and SWITCHED_OFF in pool.metadata.annotations) or machine.next_pool:
            return False
        details = await self._runtime.get_details(vm.metadata.id)
        return not (details.profile.tpm or details.migration_stage or details.restore.id)

    async def _orphan(self, key: Key, vm: iri.Machine, why: str) -> None:
        if vm.metadata.id not in self._reported.setdefault(key, set()):
            self._reported[key].add(vm.metadata.id)
            missing = "its Machine is missing, but was not seen to be deleted: the VM is an orphan"
            log.warning(why or missing, vm=vm.metadata.id)
        if not await is_orphan(self._runtime, vm):
            with contextlib.suppress(Unsupported):
                await mark_as_orphan(self._runtime, vm.metadata.id)


def _not_bound_here(machine: Machine) -> str:
    where = f"is bound to pool {machine.pool}" if machine.pool else "has no pool"
    return f"its Machine {where}, as after a restore: the VM is an orphan"
