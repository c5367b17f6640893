"""Adopts the machines of IronCore's libvirt-provider. Its records are read, and never changed."""

import itertools
from pathlib import Path
from xml.etree import ElementTree

import psutil
import structlog

from iri import keys
from iri.service import Refused
from poollet.base.errors import Fatal, describe
from poollet.base.files import make_dir, write_file
from poollet.base.tasks import in_thread
from poollet.runtime.devices.drivers import Drivers
from poollet.runtime.devices.volumes.disk_folder import DiskFolder
from poollet.runtime.domain.observed import State, observed
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.host.survey import Host
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.model import validation
from poollet.runtime.model.record import Record
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.state.store import Store
from poollet.runtime.takeover.provider_record import read_record

log = structlog.get_logger()


def refuse_while_served(folder: Path) -> None:
    for process in psutil.process_iter(["cmdline"]):
        program, *arguments = process.info["cmdline"] or [""]
        if Path(program).name == "libvirt-provider" and _may_serve(arguments, folder):
            raise Fatal(f"libvirt-provider still runs, as process {process.pid}: stop it first")


def _may_serve(arguments: list[str], folder: Path) -> bool:
    """Whether a libvirt-provider with these arguments could be using the folder."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    named = dict(itertools.pairwise(words)).get("--libvirt-provider-dir")
    if named is None or not Path(named).is_absolute():
        return True
    return Path(named).resolve() == folder.resolve()


async def take_over(
    options: RuntimeOptions, host: Host, store: Store, hypervisor: Hypervisor, drivers: Drivers
) -> None:
    folder = options.libvirt_provider_dir
    assert folder
    # An old record outlives its machine's deletion here, and must not bring it back.
    done = await in_thread(make_dir, options.private_dir / "taken-over")
    paths = await in_thread(_records_left, folder, done)
    if not paths:
        return
    xml_of = {each.id: each.xml for each in await hypervisor.domains(set(), live=True)}

    def adopt(path: Path) -> Record:
        live_xml = xml_of.get(path.name)
        record = read_record(path.read_bytes(), live_xml, host)
        validation.require(record.id == path.name, "its ID is not its name")
        for device in record.devices:
            drivers.of(device).check(device.sent)
        _link_files(record, folder / "machines" / record.id, live_xml, options, host)
        return record

    for path in paths:
        try:
            if path.name not in store.records:
                record = await in_thread(adopt, path)
                await store.put(record)
                log.info("taken over", machine=keys.machine_name(record.labels), vm=record.id)
            await in_thread(write_file, done / path.name, b"")
        except (OSError, ValueError, KeyError, Refused) as error:
            log.warning(f"{path} can't be taken over, and is left alone", cause=describe(error))


def _records_left(folder: Path, done: Path) -> list[Path]:
    paths = sorted(folder.glob("store/machines/*"))
    return [path for path in paths if not (done / path.name).exists()]


def _link_files(
    record: Record, old: Path, live_xml: str | None, options: RuntimeOptions, host: Host
) -> None:
    """Disks stay where the running guest has them open."""
    files = MachineFiles(options.state_dir, record.id)
    disks = {
        device: next(old.glob(f"volumes/*local-disk/{device.name}/disk.raw"), None)
        for device in record.devices
        if device.is_local_disk
    }
    live = observed(State.RUNNING, live_xml, "<domain/>").live
    for device, disk in disks.items():
        if disk:
            DiskFolder.of(files, device).adopt(disk)
        elif device.alias in live:
            raise FileNotFoundError(f"the guest has {device}, but its file is not under {old}")
    make_dir(files.folder)
    nvram = ElementTree.fromstring(live_xml or "<domain/>").findtext("os/nvram")
    if nvram and Path(nvram).is_file():
        write_file(files.nvram, Path(nvram).read_bytes())
    serial_log = files.serial_log(selinux=host.selinux)
    if (old / "logs/console.log").exists() and not serial_log.is_symlink():
        serial_log.symlink_to(old / "logs/console.log")
