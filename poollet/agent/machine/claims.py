"""Claims on NetworkInterfaces and Volumes, which let only one Machine have each."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

from iri import keys
from iri.identity import Message, raw_label
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.machine.desired.diff import leaving
from poollet.agent.machine.desired.inputs import Inputs, device_needs, is_namesake
from poollet.agent.machine.matching import machine_uid
from poollet.api.compute import Machine, pool_label
from poollet.api.meta import POOL_LABEL, Claim, Key, Need, Object
from poollet.api.networks.networking import NetworkInterface
from poollet.api.storage import Volume
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import Change, Index, Informer, watching

Claimable = NetworkInterface | Volume


class Claims:
    """Takes and releases the claims of this pool's Machines."""

    def __init__(self, kube: Kube, pool_name: str, wake: Callable[[Key], None]) -> None:
        self._kube = kube
        self._label = pool_label(pool_name)
        self._wake = wake
        self._informers: dict[type[Object], Informer[Any]] = {}
        self._by_machine = {kind: Index(_claimant) for kind in (NetworkInterface, Volume)}

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        ours = Scope(labels=f"{POOL_LABEL}={self._label}")
        async with contextlib.AsyncExitStack() as stack:
            for kind in self._by_machine:
                watch = watching(self._kube, kind, self._changed, ours)
                self._informers[kind] = await stack.enter_async_context(watch)
            yield

    def cached(self, need: Need) -> Object | None:
        return self._informers[need.kind].get(need.key) if need.kind in self._informers else None

    def held_under(self, name: Key) -> list[Claimable]:
        """By the Machine of this name, or by an earlier one."""
        return [each for index in self._by_machine.values() for each in index[name]]

    def held_by(self, machine: Machine) -> list[Claimable]:
        return [c for c in self.held_under(machine.key) if c.claim and c.claim.uid == machine.uid]

    async def acquire(self, machine: Machine, inputs: Inputs) -> None:
        """Claims what the Machine lists and may have, and updates `inputs` with the result.

        Of two Machines that try at once, one gets a `Conflict`.
        """
        for need in sorted(set(device_needs(machine)), key=str):
            subject = inputs.get(need)
            if isinstance(subject, Claimable) and _is_to_be_claimed(subject, machine):
                inputs[need] = await self._claim(subject, machine)

    async def secure(self, machine: Machine, orphan: iri.Machine) -> None:
        """Claims again what an orphan uses. The restore that unbound its Machine freed that."""
        for need in set(device_needs(machine)):
            subject = await self._kube.get(need.kind, need.key)
            if isinstance(subject, Claimable) and not subject.claim and _may_use(orphan, subject):
                await self._claim(subject, machine)

    async def hand_over(self, former: Key, former_uid: str, heir: Machine) -> None:
        for subject in self.held_under(former):
            if subject.claim and subject.claim.uid == former_uid:
                await self._claim(subject, heir)

    async def report_handles(self, machine: Machine, vm: iri.Machine) -> None:
        """Writes the runtime's handle of each attached NIC into its NetworkInterface."""
        handles = {each.name: each.handle for each in vm.status.network_interfaces if each.state}
        by_uid = {object_uid(nic): handles.get(nic.name) for nic in vm.spec.network_interfaces}
        for nic in self._by_machine[NetworkInterface][machine.key]:
            handle = by_uid.get(nic.uid)
            if handle and isinstance(nic, NetworkInterface) and nic.spec.provider_id != handle:
                await self._kube.patch(nic, {"spec": {"providerID": handle}})

    async def release(self, held: Iterable[Claimable], vms: Sequence[iri.Machine]) -> None:
        """Releases those of the claims that none of the VMs may still be using."""
        for subject in held:
            assert subject.claim
            users = (vm for vm in vms if machine_uid(vm) == subject.claim.uid)
            if not any(_may_use(vm, subject) for vm in users):
                await self._kube.patch(subject, subject.claim_patch(None, None))

    async def release_unlisted(self, machine: Machine, vms: Sequence[iri.Machine]) -> None:
        listed = set(device_needs(machine))
        held = self.held_by(machine)
        await self.release([each for each in held if Need(type(each), each.key) not in listed], vms)

    async def _claim(self, subject: Claimable, machine: Machine) -> Claimable:
        claim = Claim(name=machine.name, uid=machine.uid)
        return await self._kube.patch(subject, subject.claim_patch(self._label, claim))

    def _changed(self, change: Change[Any]) -> None:
        self._by_machine[type(change.subject)].update(change)
        for subject in filter(None, (change.before, change.subject)):
            for key in _claimant(subject):
                self._wake(key)


def object_uid(device: Message) -> str:
    """Of the Volume or NetworkInterface behind a device, if the agent that attached it told."""
    noun = "Volume" if isinstance(device, iri.Volume) else "NIC"
    attributes = (
        device.connection.attributes if isinstance(device, iri.Volume) else device.attributes
    )
    return raw_label(attributes.get(f"raw{noun}Labels"), f"{keys.PREFIX}{noun.lower()}-uid")


def _claimant(subject: Claimable) -> list[Key]:
    return [subject.neighbour(subject.claim.name)] if subject.claim else []


def _is_to_be_claimed(subject: Claimable, machine: Machine) -> bool:
    if subject.claim:
        # The controller or another agent may have claimed it for the Machine, without our label.
        is_the_machines = subject.claim.uid == machine.uid
        return is_the_machines and not subject.metadata.labels.get(POOL_LABEL)
    is_unclaimable = isinstance(subject, Volume) and subject.spec.unclaimable
    return not (subject.deleting or is_unclaimable or is_namesake(subject, machine))


def _may_use(vm: iri.Machine, subject: Claimable) -> bool:
    """Whether the VM may have the object's device.

    A device that is on its way out, or that does not say whose it is, could be any object's.
    """
    devices: Sequence[Message]
    if isinstance(subject, Volume):
        going = leaving(vm.spec.volumes, vm.status.volumes)
        devices = [volume for volume in vm.spec.volumes if volume.HasField("connection")]
    else:
        going = leaving(vm.spec.network_interfaces, vm.status.network_interfaces)
        devices = vm.spec.network_interfaces
    unsettled = vm.status.observed_generation < vm.metadata.generation or vm.metadata.deleted_at
    return bool(unsettled or going) or any(object_uid(d) in ("", subject.uid) for d in devices)
