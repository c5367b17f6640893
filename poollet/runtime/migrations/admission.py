"""On the target: whether a VM can come, and the record that it gets here."""

import time

from msgspec.structs import replace

from iri.keys import MACHINE_UID
from iri.migrations import Stage
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient
from poollet.base.tasks import in_thread
from poollet.runtime.domain.observed import State
from poollet.runtime.host.capabilities import check_capabilities, cpu_models, own_cpu
from poollet.runtime.host.firmware import is_installed
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.hypervisor import LibvirtFailure
from poollet.runtime.migrations import vm_files
from poollet.runtime.migrations.messages import Offer, Running
from poollet.runtime.migrations.parts import Parts
from poollet.runtime.migrations.validation import check_offer
from poollet.runtime.model import stored
from poollet.runtime.model.migration import Migration
from poollet.runtime.model.ownership import Unconfirmed
from poollet.runtime.model.record import Record

_WAY_TO_A_SHARED_CPU = "see `poollet cpu-models`, or move it --cold"


async def admit(
    parts: Parts, ref: extension.MigrationRef, offer: Offer, expected: extension.Expected
) -> Record:
    """Stores the VM's record, which reserves its capacity. Raises why it can't come."""
    if offer.schema > stored.SCHEMA:
        raise Transient("its poollet is older than the source's, and would lose settings of the VM")
    theirs = stored.decode(offer.record)
    if theirs.id != ref.machine_id:
        raise Transient("the source offers another VM than the migration names")
    await in_thread(check_offer, offer, theirs, expected)
    _require_no_copy(parts, theirs)
    if (await parts.hypervisor.guest(theirs.id).observe()).state is not State.ABSENT:
        raise Transient("its libvirt has that domain already, as when two pools share a libvirt")
    await _check_hardware(parts, theirs, offer)
    _check_devices(parts, theirs)
    await in_thread(vm_files.require_space, offer, MachineFiles(parts.options.state_dir, theirs.id))
    migration = Migration(
        id=ref.id,
        name=ref.name,
        is_arriving=True,
        stage=Stage.RECEIVING,
        is_live=offer.running is not None,
        is_paused_by_user=offer.running is not None and offer.running.is_paused_by_user,
    )

    def admitted() -> Record:
        _require_no_copy(parts, theirs)
        allotted = parts.inventory.allot(theirs.reservation.resources, theirs.class_name)
        hardware = replace(
            theirs.hardware,
            gpus=allotted.gpus,
            gpu_functions=allotted.gpu_functions,
            device_kinds=allotted.device_kinds,
            tuning=allotted.tuning,
            hugepages=parts.options.enable_hugepages,
        )
        then = theirs.next_hardware
        if then:
            place = allotted.tuning
            then = replace(then, tuning=replace(then.tuning, cores=place.cores, node=place.node))
        ours = replace(
            theirs,
            hardware=hardware,
            next_hardware=then,
            ownership=Unconfirmed(),
            unconfirmed_hot_plugs=(),
            arrived_by="",
        )
        return ours.with_migration(migration, time.time_ns())

    await parts.store.commit(theirs.id, admitted)
    parts.feed.capacity_changed()
    return parts.store.get(theirs.id)


def _require_no_copy(parts: Parts, record: Record) -> None:
    machine_uid = record.labels.get(MACHINE_UID, "")
    if record.id in parts.store.records or parts.store.has(MACHINE_UID, machine_uid):
        raise Transient("it has an earlier copy of the VM: see `poollet machines` there")


async def _check_hardware(parts: Parts, record: Record, offer: Offer) -> None:
    host = parts.inventory.host()
    hardware = record.hardware
    if offer.architecture != host.architecture:
        raise Transient(f"it is {host.architecture}, and the VM is {offer.architecture}")
    try:
        capabilities = await parts.capabilities(hardware.machine_type)
    except LibvirtFailure as error:
        raise Transient(f"its QEMU lacks machine type {hardware.machine_type}: {error}") from None
    for platform in (hardware.platform, record.wanted_hardware.platform):
        check_capabilities(platform, host.architecture, capabilities)
    firmware = hardware.firmware
    if firmware and host.sees_firmware and not await in_thread(is_installed, firmware):
        raise Transient(f"it lacks the VM's firmware, {firmware.code}")
    if offer.running:
        check_cpu(offer.running, host.domain_type, capabilities)
        if hardware.hugepages != parts.options.enable_hugepages:
            raise Transient("only one of the two hosts has --enable-hugepages: move it --cold")


def check_cpu(running: Running, domain_type: str, capabilities: str) -> None:
    """A guest that finds another CPU under it may crash at any time."""
    if running.domain_type != domain_type:
        raise Transient("only one of the two hosts has KVM: move it --cold")
    if running.cpu_model and running.cpu_model not in cpu_models(capabilities):
        raise Transient(f"it can't run the CPU model {running.cpu_model}: {_WAY_TO_A_SHARED_CPU}")
    differences = sorted(set(running.own_cpu) ^ set(own_cpu(capabilities)))
    if running.own_cpu and differences:
        raise Transient(
            f"the guest has its host's own CPU, and this one's differs "
            f"({', '.join(differences[:4])}): {_WAY_TO_A_SHARED_CPU}"
        )


def _check_devices(parts: Parts, record: Record) -> None:
    for device in record.devices:
        if device.kind == "nic" and device.plugin not in parts.options.network_plugins:
            raise Transient(f"{device} needs the plug-in {device.plugin}, which it does not allow")
        try:
            parts.drivers.check(device.sent, device)
        except Transient as error:
            raise Transient(f"{device}: {error}") from None
