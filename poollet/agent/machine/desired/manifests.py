"""Keeps each Machine's objects with its VM, so that `undelete` can make them again.

That can't wait for its deletion: a namespace's objects go in any order.
"""

import contextlib
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from iri.service import NotFound, Refused, RuntimeService, Unsupported
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1.extension_pb2 import Update
from poollet.agent.machine.desired.inputs import Inputs
from poollet.api.compute import Machine, MachineClass, MachineStatus
from poollet.api.meta import Key, Need, Object
from poollet.api.networks.ipam import Prefix
from poollet.kube.bundle import Bundle, Getter, bundle_of, own_annotations
from poollet.kube.client import Kube
from poollet.kube.errors import Denied, NotServed

T = TypeVar("T", bound=Object)


class Manifests:
    """Sends a Machine's objects to the runtime whenever they have changed."""

    def __init__(self, kube: Kube, runtime: RuntimeService) -> None:
        self._kube = kube
        self._runtime = runtime
        self._kept: dict[Key, int] = {}  # a hash of what was last sent

    async def keep(
        self, machine: Machine, vm: iri.Machine, inputs: Inputs, its_class: MachineClass | None
    ) -> None:
        """For a Machine that has all its objects. It asks the API only when they have changed."""
        if not its_class:
            return

        async def get(kind: type[T], key: Key) -> T | None:
            found = its_class if kind is MachineClass else inputs.get(Need(kind, key))
            return found if isinstance(found, kind) else None

        async def get_parents_too(kind: type[T], key: Key) -> T | None:
            found = await get(kind, key)
            if kind is Prefix and key.name and not found:
                with contextlib.suppress(Denied, NotServed):
                    return await self._kube.get(kind, key)
            return found

        sent = hash((vm.metadata.id, msgspec.json.encode(await _bundle(get, machine, vm))))
        if self._kept.get(machine.key) != sent:
            manifest = msgspec.json.encode(await _bundle(get_parents_too, machine, vm))
            with contextlib.suppress(Refused, NotFound):
                with contextlib.suppress(Unsupported):
                    await self._runtime.update_vm(vm.metadata.id, Update(manifest=manifest))
                self._kept[machine.key] = sent

    def forget(self, key: Key) -> None:
        self._kept.pop(key, None)


async def complete_manifest(
    kube: Kube, runtime: RuntimeService, machine: Machine, vm: iri.Machine
) -> None:
    """At its deletion, with what the API still has."""

    async def get(kind: type[T], key: Key) -> T | None:
        with contextlib.suppress(Denied, NotServed):
            return await kube.get(kind, key)
        return None

    with contextlib.suppress(Refused, NotFound):  # such as on a full disk, which must not keep it
        earlier = (await runtime.get_manifest(vm.metadata.id)).manifest
        bundle = await _bundle(get, machine, vm)
        with contextlib.suppress(msgspec.DecodeError):
            bundle = bundle.over(msgspec.json.decode(earlier, type=Bundle))
        await runtime.update_vm(vm.metadata.id, Update(manifest=msgspec.json.encode(bundle)))


async def _bundle(get: Getter, machine: Machine, vm: iri.Machine) -> Bundle:
    """Without the first-boot data, which the runtime has. Each disk keeps its device."""
    devices = {each.name: each.device for each in vm.spec.volumes}
    volumes = [replace(v, device=v.device or devices.get(v.name, "")) for v in machine.spec.volumes]
    metadata = replace(machine.metadata, resource_version="", annotations=own_annotations(machine))
    spec = replace(machine.spec, volumes=volumes)
    kept = Machine(metadata=metadata, spec=spec, status=MachineStatus())
    bare = replace(kept, spec=replace(spec, ignition_ref=None))
    # Its spec may ask for less, which was refused.
    sizes = {each.name: each.local_disk.size_bytes for each in vm.spec.volumes}
    return replace(await bundle_of(get, bare, sizes), machine=kept)
