"""Writes the files from which a guest learns who it is. Every call blocks."""

import os
from collections.abc import Sequence

from poollet.base.files import make_dir, write_file
from poollet.runtime.domain.seed import seed_image
from poollet.runtime.host.firmware import write_efi_vars
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.model.device import Device
from poollet.runtime.model.record import Record


def write_files(record: Record, files: MachineFiles) -> None:
    """Those that are written once: the Ignition data, and the UEFI variables."""
    make_dir(files.folder)
    if record.ignition and not files.ignition.exists():
        write_file(files.ignition, record.ignition)
    firmware = record.hardware.firmware
    if firmware and record.efi_vars and not files.nvram.exists():
        write_efi_vars(firmware, files.nvram, record)


def write_seed(record: Record, nics: Sequence[Device], files: MachineFiles) -> None:
    write_file(files.seed, seed_image(record, nics))


def update_seed(record: Record, nics: Sequence[Device], files: MachineFiles) -> None:
    """Overwrites it in place, since a guest that reboots keeps the file that QEMU has open."""
    image = seed_image(record, nics)
    if not files.seed.exists() or files.seed.stat().st_size != len(image):
        return
    with files.seed.open("r+b") as seed:
        seed.write(image)
        seed.flush()
        os.fsync(seed.fileno())
