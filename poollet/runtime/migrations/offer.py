"""On the source: what the target is told of a VM, and why one can't leave."""

from xml.etree import ElementTree

from poollet.base.errors import Transient
from poollet.base.tasks import in_thread
from poollet.runtime.domain.markup import OUR_METADATA
from poollet.runtime.domain.observed import Observed, State
from poollet.runtime.host.capabilities import own_cpu
from poollet.runtime.host.layout import MachineFiles, tpm_files
from poollet.runtime.migrations import vm_files
from poollet.runtime.migrations.messages import Offer, Running
from poollet.runtime.migrations.parts import Parts
from poollet.runtime.model import stored
from poollet.runtime.model.record import Record


async def offer_of(
    parts: Parts, record: Record, seen: Observed, *, is_live: bool, is_dry_run: bool
) -> Offer:
    """Raises why the VM can't leave."""
    host = parts.inventory.host()
    files = MachineFiles(parts.options.state_dir, record.id)
    serial_log = files.serial_log(selinux=host.selinux)
    for device in record.devices:
        if why := parts.drivers.of(device).why_not_migrate:
            raise Transient(f"{device} can't move: {why}")
    if record.changes_place:
        raise Transient("it gets other cores at its next start: restart it first")
    if record.hardware.platform.tpm and not is_live:
        tpm_dir = parts.options.libvirt_tpm_dir
        has_run = await in_thread(serial_log.exists)
        if has_run and not await in_thread(tpm_files, tpm_dir, record.id):
            raise Transient(
                f"its TPM's state is not in {tpm_dir}: check --libvirt-tpm-dir, or move it running"
            )
    own = await in_thread(vm_files.own_files, files, serial_log)
    return Offer(
        record=stored.encode(record),
        architecture=host.architecture,
        disks=await in_thread(vm_files.offered_disks, files),
        bytes_used=await in_thread(vm_files.bytes_used, own),
        running=await _running(parts, record, seen) if is_live else None,
        is_dry_run=is_dry_run,
        schema=stored.SCHEMA,
    )


async def _running(parts: Parts, record: Record, seen: Observed) -> Running:
    domain = ElementTree.fromstring(await parts.hypervisor.guest(record.id).live_xml())
    if why := _why_only_cold(record, seen, domain):
        raise Transient(f"it can't move while it runs, since {why}: move it --cold")
    has_own_cpu = domain.find("cpu[@mode='host-passthrough']") is not None
    return Running(
        domain_type=domain.get("type", ""),
        cpu_model="" if has_own_cpu else domain.findtext("cpu/model", ""),
        own_cpu=own_cpu(await parts.capabilities()) if has_own_cpu else [],
        is_paused_by_user=seen.state is State.PAUSED_BY_USER,
    )


def _why_only_cold(record: Record, seen: Observed, domain: ElementTree.Element) -> str:
    if record.hardware.gpus:
        return "it has a GPU or another PCI device of its host"
    if record.unconfirmed_hot_plugs:
        return "libvirt has lost track of one of its devices"
    if domain.find(f"metadata/{OUR_METADATA}") is None:
        return "libvirt-provider has started it"
    return ""
