"""Claims on NetworkInterfaces and Volumes, which let only one Machine have each."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

from iri import keys
from iri.identity import Message, raw_label
from iri.v1alpha1 import machine_pb2 as iri
from poollet.api.compute import Machine, pool_label
from poollet.api.meta import POOL_LABEL, Claim, Key, Need, Object
from poollet.api.networking import NetworkInterface
from poollet.api.storage import Volume
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import Change, Index, Informer, watching
from poollet.machine.diff import leaving
from poollet.machine.inputs import Inputs, device_needs, is_claimed_elsewhere, is_namesake
from poollet.machine.scope import machine_uid

Claimable = NetworkInterface | Volume


class Claims:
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
        """Of two Machines that try at once, one gets a `Conflict`."""
        for need in sorted(set(device_needs(machine)), key=str):
            subject = inputs.get(need)
            if not isinstance(subject, NetworkInterface | Volume):
                continue
            if subject.claim and subject.claim.uid != machine.uid:
                continue
            if is_claimed_elsewhere(subject, machine):
                continue
            if not subject.claim and (not _is_free(subject) or is_namesake(subject, machine)):
                continue
            if not subject.claim or subject.metadata.labels.get(POOL_LABEL) != self._label:
                inputs[need] = await self._claim(subject, machine)

    async def secure(self, machine: Machine, orphan: iri.Machine) -> None:
        """A restore has unbound the Machine, and may have freed what its VM still uses."""
        for need in set(device_needs(machine)):
            subject = await self._kube.get(need.kind, need.key)
            if isinstance(subject, Claimable) and not subject.claim and _may_use(orphan, subject):
                await self._claim(subject, machine)

    async def hand_over(self, former: Key, former_uid: str, heir: Machine) -> None:
        for subject in self.held_under(former):
            if subject.claim and subject.claim.uid == former_uid:
                await self._claim(subject, heir)

    async def report_handles(self, machine: Machine, vm: iri.Machine) -> None:
        handles = {each.name: each.handle for each in vm.status.network_interfaces if each.state}
        by_uid = {object_uid(nic): handles.get(nic.name) for nic in vm.spec.network_interfaces}
        for nic in self._by_machine[NetworkInterface][machine.key]:
            handle = by_uid.get(nic.uid)
            if handle and isinstance(nic, NetworkInterface) and nic.spec.provider_id != handle:
                await self._kube.patch(nic, {"spec": {"providerID": handle}})

    async def release(self, held: Iterable[Claimable], vms: Sequence[iri.Machine]) -> None:
        """Of the claims that are no longer asked for, those that no VM may still be using."""
        for subject in held:
            assert subject.claim
            users = (vm for vm in vms if machine_uid(vm) == subject.claim.uid)
            if not any(_may_use(vm, subject) for vm in users):
                await self._kube.patch(subject, subject.claim_patch(None, None))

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


def _is_free(subject: Claimable) -> bool:
    return not subject.deleting and not (isinstance(subject, Volume) and subject.spec.unclaimable)


def _may_use(vm: iri.Machine, subject: Claimable) -> bool:
    """A device that is on its way out, or that does not say whose it is, could be any object's."""
    devices: Sequence[Message]
    if isinstance(subject, Volume):
        going = leaving(vm.spec.volumes, vm.status.volumes)
        devices = [volume for volume in vm.spec.volumes if volume.HasField("connection")]
    else:
        going = leaving(vm.spec.network_interfaces, vm.status.network_interfaces)
        devices = vm.spec.network_interfaces
    unsettled = vm.status.observed_generation < vm.metadata.generation or vm.metadata.deleted_at
    return bool(unsettled or going) or any(object_uid(d) in ("", subject.uid) for d in devices)
