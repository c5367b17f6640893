"""The NICs and Volumes that a Machine's templates ask for."""

from collections.abc import Iterator

from msgspec.structs import replace

from poollet.api.compute import Machine
from poollet.api.meta import POOL_LABEL, Claim
from poollet.api.networking import NetworkInterface
from poollet.api.storage import Volume
from poollet.controller.apply import Outcome, Parents, from_template
from poollet.controller.cluster import Cluster
from poollet.kube.client import Scope

EPHEMERAL = "common.ironcore.dev/ephemeral-managed-by", "ephemeral-manager"
Device = NetworkInterface | Volume


def ephemeral_devices(cluster: Cluster) -> None:
    kinds = dict.fromkeys((NetworkInterface, Volume), Scope())
    Parents(cluster, "devices", Machine, kinds, _devices, mark=EPHEMERAL)


async def _devices(machine: Machine, made: list[Device]) -> Outcome:
    """A template is read once. A device outlives its entry until the guest has let go of it."""
    wanted = {(type(each), each.name): each for each in _from_templates(machine)}
    for each in made:
        if (type(each), each.name) in wanted or _is_in_use(each, machine):
            wanted[type(each), each.name] = each
    return Outcome(list(wanted.values()))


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
