"""Adopts the machines of IronCore's libvirt-provider. Its records are read, and never changed."""

from pathlib import Path
from xml.etree import ElementTree

import psutil
import structlog

from iri import keys
from iri.base.errors import Fatal, describe
from iri.base.files import make_dir, write_file
from iri.runtime import domain, validation
from iri.runtime.drivers import Drivers
from iri.runtime.host import Host
from iri.runtime.hypervisor import Hypervisor
from iri.runtime.layout import MachineFiles
from iri.runtime.options import RuntimeOptions
from iri.runtime.provider_record import read_record
from iri.runtime.record import Record
from iri.runtime.store import Store
from iri.runtime.volumes.local import adopt_disk
from iri.service import Refused

log = structlog.get_logger()


def refuse_while_served(folder: Path) -> None:
    for process in psutil.process_iter(["cmdline"]):
        program, *arguments = process.info["cmdline"] or [""]
        if Path(program).name == "libvirt-provider":
            words = [word for argument in arguments for word in argument.split("=", 1)]
            named = dict(zip(words, words[1:], strict=False)).get("--libvirt-provider-dir")  # noqa: RUF007
            if (
                named is None
                or not Path(named).is_absolute()
                or Path(named).resolve() == folder.resolve()
            ):
                raise Fatal(f"libvirt-provider still runs, as process {process.pid}: stop it first")


async def take_over(
    options: RuntimeOptions, host: Host, store: Store, hypervisor: Hypervisor, drivers: Drivers
) -> None:
    folder = options.libvirt_provider_dir
    assert folder
    # An old record outlives its machine's deletion here, and must not bring it back.
    done = make_dir(options.private_dir / "taken-over")
    paths = [
        path for path in sorted(folder.glob("store/machines/*")) if not (done / path.name).exists()
    ]
    domains = (
        {each.id: each for each in await hypervisor.domains(set(), live=True)} if paths else {}
    )
    for path in paths:
        try:
            if path.name not in store.records:
                live_xml = domains[path.name].xml if path.name in domains else None
                record = read_record(path.read_bytes(), live_xml, host)
                validation.require(record.id == path.name, "its ID is not its name")
                for device in record.devices:
                    drivers.of(device).check(device.sent)
                _link_files(record, folder / "machines" / record.id, live_xml, options, host)
                await store.put(record)
                log.info("taken over", machine=keys.machine_name(record.labels), vm=record.id)
            write_file(done / path.name, b"")
        except (OSError, ValueError, KeyError, Refused) as error:
            log.warning(f"{path} can't be taken over, and is left alone", cause=describe(error))


def _link_files(
    record: Record, old: Path, live_xml: str | None, options: RuntimeOptions, host: Host
) -> None:
    """Disks stay where the running guest has them open."""
    files = MachineFiles(options.state_dir, record.id)
    disks = {
        device: next(old.glob(f"volumes/*local-disk/{device.name}/disk.raw"), None)
        for device in record.devices
        if device.kind == "volume" and not device.is_remote
    }
    live = domain.observed("running", live_xml, "<domain/>").live
    for device, disk in disks.items():
        if disk:
            adopt_disk(files, device, disk)
        elif device.alias in live:
            raise FileNotFoundError(f"the guest has {device}, but its file is not under {old}")
    make_dir(files.folder)
    nvram = ElementTree.fromstring(live_xml or "<domain/>").findtext("os/nvram")
    if nvram and Path(nvram).is_file():
        write_file(files.nvram, Path(nvram).read_bytes())
    serial_log = files.serial_log(selinux=host.selinux)
    if (old / "logs/console.log").exists() and not serial_log.is_symlink():
        serial_log.symlink_to(old / "logs/console.log")
