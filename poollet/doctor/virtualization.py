"""Checks of libvirt and QEMU."""

import contextlib
import shutil
import time
import uuid
from collections.abc import AsyncIterator, Awaitable

from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Fatal, Transient, describe
from poollet.base.files import make_dir, remove_dir, write_file
from poollet.doctor.finding import Finding, judge
from poollet.runtime.domain.definition import define
from poollet.runtime.domain.markup import tag
from poollet.runtime.host.firmware import find_firmware
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.host.survey import Host, survey
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.hypervisor.migration import missing_symbols
from poollet.runtime.model.hardware import Hardware
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.options import RuntimeOptions

_SLOW_PROBE = 0.5


async def check_libvirt(options: RuntimeOptions) -> AsyncIterator[Finding]:
    hypervisor = Hypervisor(options.full_libvirt_uri)
    try:
        host = survey(await hypervisor.describe_host(), options)
    except (Transient, Fatal) as error:
        remedy = "install libvirt and QEMU, start libvirtd or virtqemud, and check --libvirt-uri"
        yield Finding("fault", "libvirt", describe(error), remedy)
        return
    version = host.libvirt_version
    yield Finding(
        "ok", "libvirt", f"{version // 10**6}.{version // 1000 % 1000}, {host.machine_type}"
    )

    plugin = options.network_plugin
    for driver, daemon, needed in (
        ("secret", "virtsecretd", False),
        ("network", "virtnetworkd", plugin in ("bridge", "providernet")),
        ("nwfilter", "virtnwfilterd", plugin == "bridge"),
    ):
        problem = await _problem(hypervisor.try_driver(driver))
        remedy = f"systemctl enable --now {daemon}.socket"
        yield judge(f"{driver} driver", "answers", problem, remedy, is_fault=needed)

    lacking = ", ".join(missing_symbols())
    yield judge(
        "live migration",
        "libvirt exports its five phases",
        lacking and f"this libvirt does not export {lacking}",
        "move Machines with --cold, and report your libvirt's version to poollet",
        is_fault=False,
    )
    yield judge(
        "KVM",
        f"guests are of type {host.domain_type}",
        host.why_no_kvm and f"guests would run slowly, as {host.why_no_kvm}",
        "turn on virtualization in the firmware, or nesting in the outer hypervisor",
        is_fault=False,
    )
    no_firmware = await _problem(hypervisor.require_uefi(host.domain_type, host.machine_type))
    # The first answer may be slow for other reasons.
    started = time.monotonic()
    await _problem(hypervisor.require_uefi(host.domain_type, host.machine_type))
    is_slow = time.monotonic() - started > _SLOW_PROBE
    yield judge(
        "QEMU probe",
        "libvirt remembers what QEMU can do",
        "libvirt probes QEMU at every call" if is_slow else "",
        "let QEMU's user open /dev/kvm (group kvm), or else nobody",
        is_fault=False,
    )
    yield judge(
        "firmware", "UEFI is there", no_firmware, "install ovmf, or qemu-efi-aarch64 on Arm"
    )
    missing = "" if shutil.which("qemu-img") else "it is not on PATH"
    yield judge("qemu-img", "is on PATH", missing, "install qemu-utils")
    if not no_firmware:
        yield judge(
            "trial domain",
            f"QEMU opens files in {options.state_dir}",
            await _problem(_trial(hypervisor, host, options)),
            "every folder above the state directory needs mode o+x; under SELinux, label it",
        )


async def _problem(check: Awaitable[object]) -> str:
    try:
        await check
    except (Transient, OSError) as error:
        return describe(error)
    return ""


async def _trial(hypervisor: Hypervisor, host: Host, options: RuntimeOptions) -> None:
    """A domain like any of ours, paused before its first instruction."""
    firmware = find_firmware(host.architecture, host.machine_type) if host.sees_firmware else None
    hardware = Hardware(1, 64 << 20, host.machine_type, firmware=firmware)
    record = Record(id=str(uuid.uuid4()), class_name="", hardware=hardware, ignition=b"{}")
    record = record.with_devices([iri.Volume(name="trial", device="oda")])
    # Not under the state directory's own name, or a daemon that starts now would adopt it.
    files = MachineFiles(options.state_dir / "trial", record.id)
    try:
        disk = make_dir(files.folder) / "disk.raw"
        write_file(disk, bytes(4096))
        write_file(files.ignition, record.ignition)
        source = tag("driver", type="raw"), tag("source", file=disk)
        prepared_devices = {record.devices[0]: PreparedDevice(tag("disk", *source, type="file"))}
        await hypervisor.try_domain(define(record, prepared_devices, host, files).xml)
    finally:
        # The folder `trial` itself stays, with the SELinux label that the operator gave it.
        remove_dir(files.folder)
        with contextlib.suppress(OSError):  # another trial may be in it
            files.folder.parent.rmdir()
        files.serial_log(selinux=host.selinux).unlink(missing_ok=True)
