"""The NICs and Volumes that a Machine's templates ask for."""

import functools
from collections.abc import Iterator

from msgspec.structs import replace

from poollet.api.compute import Machine
from poollet.api.meta import POOL_LABEL, Claim
from poollet.api.networks.networking import NetworkInterface
from poollet.api.snapshots import MachineSnapshot
from poollet.api.storage import Volume
from poollet.controller.framework.builder import is_gone
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_machine
from poollet.controller.framework.parents import Outcome, Parents, from_template
from poollet.kube.client import Scope
from poollet.kube.informer import Index

EPHEMERAL = "common.ironcore.dev/ephemeral-managed-by", "ephemeral-manager"
Device = NetworkInterface | Volume


def ephemeral_devices(cluster: Cluster) -> None:
    kinds = dict.fromkeys((NetworkInterface, Volume), Scope())
    snapshots = cluster.index(MachineSnapshot, by_machine)
    handler = functools.partial(_devices, snapshots)
    machines = Parents(cluster, "devices", Machine, kinds, handler, mark=EPHEMERAL)
    machines.controller.watches(MachineSnapshot, by_machine, is_gone)


async def _devices(
    snapshots: Index[MachineSnapshot], machine: Machine, made: list[Device]
) -> Outcome:
    """A template is read once.

    A device outlives its entry until the guest has let go of it, and no snapshot has a part in it.
    """
    own = (each for each in snapshots[machine.key] if each.status.machine_uid == machine.uid)
    in_snapshots = {name for each in own for name in _volumes_in(each)}
    wanted = {(type(each), each.name): each for each in _from_templates(machine)}
    for each in made:
        is_in_a_snapshot = isinstance(each, Volume) and each.name in in_snapshots
        if (type(each), each.name) in wanted or is_in_a_snapshot or _is_in_use(each, machine):
            wanted[type(each), each.name] = each
    return Outcome(list(wanted.values()))


def _volumes_in(snapshot: MachineSnapshot) -> list[str]:
    if not (snapshot.status.machine and (snapshot.is_pending or snapshot.is_ready)):
        return []
    then = snapshot.machine_then
    return [then.object_name(entry) for entry in then.spec.volumes]


def _from_templates(machine: Machine) -> Iterator[Device]:
    claim = Claim(name=machine.name, uid=machine.uid)
    for nic in machine.spec.network_interfaces:
        if nic.ephemeral and (template := nic.ephemeral.network_interface_template):
            metadata = from_template(machine.object_name(nic), template.metadata)
            yield NetworkInterface(
                metadata=metadata, spec=replace(template.spec, machine_ref=claim)
            )
    for volume in machine.spec.volumes:
        if volume.ephemeral and (model := volume.ephemeral.volume_template):
            metadata = from_template(machine.object_name(volume), model.metadata)
            yield Volume(metadata=metadata, spec=replace(model.spec, claim_ref=claim))


def _is_in_use(device: Device, machine: Machine) -> bool:
    spec = machine.spec
    status = machine.status
    is_volume = isinstance(device, Volume)
    listed = map(machine.object_name, spec.volumes if is_volume else spec.network_interfaces)
    reported = (e.ref.name for e in (status.volumes if is_volume else status.network_interfaces))
    held = bool(device.claim) and POOL_LABEL in device.metadata.labels
    return held or device.name in (*listed, *reported)
