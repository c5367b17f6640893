"""Disks with real file systems. libguestfs needs a kernel, which this machine may not have."""

import os
import subprocess

from tests.lab.base import ROOT, sh

# A system on LVM, whose /data is XFS on another disk, and a third disk with NTFS.
_MAKE = """
import guestfs, sys
g = guestfs.GuestFS()
g.set_backend("direct")
g.set_backend_setting("force_tcg", "1")
for path in sys.argv[1:]:
    g.disk_create(path, "raw", 320 << 20)
    g.add_drive_opts(path, format="raw")
g.launch()
for disk in "abc":
    g.part_disk(f"/dev/sd{disk}", "gpt")
g.pvcreate("/dev/sda1"); g.vgcreate("system", ["/dev/sda1"]); g.lvcreate("root", "system", 64)
for kind, device in ("ext4", "system/root"), ("xfs", "sdb1"), ("ntfs", "sdc1"):
    g.mkfs(kind, f"/dev/{device}")
g.mount("/dev/system/root", "/")
for folder in "etc", "bin", "data", "windows-disk", "etc/empty":
    g.mkdir(f"/{folder}")
g.mount("/dev/sdb1", "/data"); g.mount("/dev/sdc1", "/windows-disk")
fstab = f"/dev/mapper/system-root / ext4\\nUUID={g.vfs_uuid('/dev/sdb1')} /data xfs\\n"
g.write("/etc/fstab", fstab); g.write("/etc/debian_version", "13.0\\n")
g.ln_s("/etc/debian_version", "/etc/link")
g.write("/data/<b>ü & \\x1b[1m", "on XFS"); g.write("/windows-disk/Letter.txt", "on NTFS")
g.shutdown()
"""


def kernel_for_libguestfs(folder):
    """Gives the variables that name it. Any user can read it there."""
    (unpacked,) = (ROOT / ".tools").glob("linux-image-*")
    sh("cp", "-a", unpacked, place := folder / "kernel")
    (modules,) = place.glob("**/lib/modules/*")
    sh("depmod", "-b", modules.parents[2], modules.name)
    os.makedirs("/lib/modules", exist_ok=True)  # supermin copies that folder, even if it is empty
    return {
        "SUPERMIN_KERNEL": str(next(place.glob("boot/vmlinuz*"))),
        "SUPERMIN_MODULES": str(modules),
    }


def disks_with_files(folder, kernel):
    disks = [folder / f"{name}.raw" for name in ("system", "data", "windows")]
    environment = os.environ | kernel | {"LIBGUESTFS_CACHEDIR": str(folder)}
    subprocess.run(["/usr/bin/python3", "-I", "-c", _MAKE, *disks], env=environment, check=True)
    return disks
