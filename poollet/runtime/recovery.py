"""Mends missing and old records, once, when the runtime first reaches libvirt."""

import functools

import structlog
from msgspec.structs import replace

from iri import keys
from poollet.base.tasks import in_thread
from poollet.runtime.domain.observed import carried_record, network_plugin_of
from poollet.runtime.host.layout import MachineFiles, unowned_files
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.model.device import Device
from poollet.runtime.model.record import Record
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.snapshots import snapshot_folder
from poollet.runtime.state.store import Store

log = structlog.get_logger()


async def rebuild_lost_records(
    options: RuntimeOptions, store: Store, hypervisor: Hypervisor
) -> None:
    """A domain of ours without a record means a lost database. The guest goes on as it is."""
    for found in await hypervisor.domains(besides=set(store.records)):
        carried = carried_record(found.xml, str(options.state_dir))
        if not carried:
            continue
        files = MachineFiles(options.state_dir, found.id)
        record = await in_thread(_completed_from_files, carried, files)
        await store.put(replace(record, power_on=found.active))
        name = keys.machine_name(carried.labels)
        log.warning("its record was lost, and is rebuilt from its domain", machine=name)


async def record_network_plugins(
    options: RuntimeOptions, store: Store, hypervisor: Hypervisor
) -> None:
    """Older records, and those of libvirt-provider, do not say which plug-in made a NIC."""
    unrecorded = [
        (record.id, device)
        for record in store.records.values()
        for device in record.devices
        if device.kind == "nic" and not device.plugin
    ]
    if not unrecorded:
        return
    xml_of = {each.id: each.xml for each in await hypervisor.domains(set(), live=True)}
    for machine_id, nic in unrecorded:
        if await in_thread(_has_dhcp_entry, options, machine_id, nic):
            plugin = "bridge"  # also if the domain has yet to get the NIC
        else:
            plugin = network_plugin_of(xml_of.get(machine_id, "<domain/>"), nic)
        known = replace(nic, plugin=plugin or options.network_plugin)
        await store.update(machine_id, functools.partial(Record.replacing, old=nic, new=known))


async def report_unowned_files(options: RuntimeOptions, store: Store) -> None:
    for path in await in_thread(unowned_files, options.state_dir, set(store.records)):
        log.warning(f"{path} belongs to no machine: it is left for you to delete")


def _completed_from_files(record: Record, files: MachineFiles) -> Record:
    return replace(
        record,
        ignition=files.ignition.read_bytes() if files.ignition.exists() else b"",
        snapshots=snapshot_folder.load_all(files),
        has_layers=record.has_layers or any(files.volumes.glob("*/layer-*")),
    )


def _has_dhcp_entry(options: RuntimeOptions, machine_id: str, nic: Device) -> bool:
    return any(options.networks_dir.glob(f"*/{machine_id}-{nic.short_name}"))
