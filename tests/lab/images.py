"""Guest images, and a real registry to serve them."""

import asyncio
import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import struct
from pathlib import Path

import requests

from poollet.controlplane.programs import find_programs
from poollet.demo import tiny_guest as demo
from tests.lab import restic
from tests.lab.base import eventually, free_ports, leave_the_network, listens, process, sh

IRONCORE = "application/vnd.ironcore.image."
OCI = "application/vnd.oci.image."
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"

_X86 = os.uname().machine == "x86_64"
# Emulated boots take much of the tests' time. No test needs this work; q35 hot-plugs by ACPI.
_LESS_WORK = (
    " cryptomgr.notests init_on_alloc=0 noreplace-smp rodata=off initcall_blacklist="
    "pcie_portdrv_init,load_system_certificate_list,slab_sysfs_init"
)
COMMAND_LINE = demo.COMMAND_LINE + _LESS_WORK * _X86


def halting_kernel():
    """A Multiboot header that names its own addresses, then `cli; hlt` in a loop."""
    magic, flags, start = 0x1BADB002, 1 << 16, 1 << 20
    header = struct.pack("<IIi5I", magic, flags, -magic - flags, start, start, 0, 0, start + 32)
    return (header + bytes.fromhex("faf4ebfc")).ljust(8192, b"\0")


@functools.cache
def guest_files():
    """The demo's guest, with a DHCPv6 client and the means to read a seed and UEFI variables."""
    modules = ("isofs", "efivarfs", "virtio_scsi", "sr_mod")
    return demo.tiny_guest(print, more_modules=modules, more_files=_with_libraries("dhclient"))


@functools.cache
def agents_guest_files():
    """The demo's guest, in which `qemu-ga` can be started."""
    modules = ("virtio_console", "ext4")
    return demo.tiny_guest(print, more_modules=modules, more_files=_with_libraries("qemu-ga"))


def _with_libraries(name):
    program = shutil.which(name)
    libraries = re.findall(r"(/\S+) \(", sh("ldd", program))
    return {f"bin/{name}": Path(program)} | {path[1:]: Path(path) for path in libraries}


def download_then_leave_the_network():
    asyncio.run(find_programs(print, upgrade=True))
    for version in restic.VERSIONS:
        restic.path_with(version)
    guest_files()
    agents_guest_files()
    demo.tiny_guest(print)
    leave_the_network()


def uefi_disk(folder, kernel=None, initramfs=None, command_line=COMMAND_LINE, root=None):
    """A partitioned disk with a boot loader, by default for the tiny guest.

    `root` is a file system's image, which becomes the second partition.
    """
    disk = folder / "uefi.raw"
    files = {
        "kernel": kernel or guest_files() / "kernel",
        "initramfs": initramfs or guest_files() / "initramfs",
        "loader/entries/entry.conf": folder / "entry.conf",
    }
    (folder / "entry.conf").write_text(
        f"linux /kernel\ninitrd /initramfs\noptions {command_line}\n"
    )
    loader = next(Path("/usr/lib/systemd/boot/efi").glob("systemd-boot*.efi"))
    files[f"EFI/BOOT/{loader.name.removeprefix('systemd-')}"] = loader

    boot_mebibytes = 128 if root else 45
    root_mebibytes = root.stat().st_size >> 20 if root else 0
    partitions = f"label: gpt\nstart=1MiB, size={boot_mebibytes}MiB, type=uefi\n"
    if root:
        partitions += f"size={root_mebibytes}MiB\n"
        sh("dd", f"if={root}", f"of={disk}", "bs=1M", f"seek={1 + boot_mebibytes}", "conv=sparse")
    sh("truncate", "-s", f"{boot_mebibytes + root_mebibytes + 3}M", disk)
    sh("sfdisk", disk, input=partitions)
    sh("mkfs.vfat", "-F", "16", "-s", "8", "--offset=2048", disk, boot_mebibytes << 10)
    partition = f"{disk}@@1M"
    sh("mmd", "-i", partition, "::EFI", "::EFI/BOOT", "::loader", "::loader/entries")
    for name, file in files.items():
        sh("mcopy", "-i", partition, file, f"::{name}")
    return disk


def bios_disk(path, kernel, initramfs, command_line, root=None):
    """The same with SYSLINUX, for hosts on which UEFI can't run."""
    size = 130 + (root.stat().st_size >> 20 if root else 0)
    partitions = "label: dos\nstart=1MiB, size=128MiB, type=e, bootable\n"
    if root:
        partitions += "start=129MiB\n"
        sh("dd", f"if={root}", f"of={path}", "bs=1M", "seek=129", "conv=sparse")
    sh("truncate", "-s", f"{size}M", path)
    sh("sfdisk", path, input=partitions)
    sh("dd", "if=/usr/lib/syslinux/mbr/mbr.bin", f"of={path}", "conv=notrunc")
    sh("mkfs.vfat", "-F", "16", "--offset=2048", path, 128 << 10)
    menu = path.with_suffix(".cfg")
    menu.write_text(f"DEFAULT a\nLABEL a\nLINUX kernel\nINITRD initrd\nAPPEND {command_line}\n")
    for name, file in {"kernel": kernel, "initrd": initramfs, "syslinux.cfg": menu}.items():
        sh("mcopy", "-i", f"{path}@@1M", file, f"::{name}")
    sh("syslinux", "--install", f"--offset={1 << 20}", path)
    return path


class Registry:
    def __init__(self, folder, settings=None, login=None, ip="127.0.0.1"):
        folder.mkdir()
        self.folder, self.settings = folder, settings or {}
        self.port = free_ports(1)[0]
        self.address = f"{ip}:{self.port}"
        self.session = requests.Session()
        self.session.auth = login

    @contextlib.contextmanager
    def started(self):
        config = {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(self.folder)}},
            "http": {"addr": f":{self.port}"},
            "validation": {"disabled": True},
        }
        (self.folder / "config").write_text(json.dumps(config | self.settings))
        with process("docker-registry", "serve", self.folder / "config", log=self.folder / "log"):
            eventually(lambda: listens(self.port))
            yield self

    def push(self, name, layers, command_line=COMMAND_LINE, config_type="config.v1+json", tag="v1"):
        """`layers` has bytes or a path for each media type, which may lack IronCore's prefix."""
        config = json.dumps({"commandLine": command_line}).encode()
        manifest = {
            "config": self._blob(name, config_type, config),
            "layers": [self._blob(name, kind, content) for kind, content in layers.items()],
        }
        self.last_pushed = self._manifest(name, tag, MANIFEST, manifest)
        return f"{self.address}/{name}:{tag}"

    def push_guest(self, name, **more_layers):
        files = {part: guest_files() / part for part in ("kernel", "initramfs")}
        return self.push(
            name, {"rootfs": b"a root file system".ljust(1 << 20, b"\0")} | files | more_layers
        )

    def push_idler(self, name):
        return self.push_guest(name, **({"kernel": halting_kernel()} if _X86 else {}))

    def push_container(self, name, layer):
        """`layer` is a tar file."""
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
        config = {"os": "linux", "architecture": "amd64" if _X86 else "arm64", "rootfs": rootfs}
        manifest = {
            "config": self._blob(name, f"{OCI}config.v1+json", json.dumps(config).encode()),
            "layers": [self._blob(name, f"{OCI}layer.v1.tar", layer)],
        }
        self._manifest(name, "v1", MANIFEST, manifest)
        return f"{self.address}/{name}:v1"

    def push_index(self, name, layers_by_architecture):
        manifests = []
        for architecture, layers in layers_by_architecture.items():
            self.push(name, layers, tag=architecture)
            platform = {"os": "linux", "architecture": architecture}
            manifests.append(self.last_pushed | {"platform": platform})
        self._manifest(name, "v1", INDEX, {"manifests": manifests})
        return f"{self.address}/{name}:v1"

    def stored(self, content):
        digest = hashlib.sha256(content).hexdigest()
        return self.folder / f"docker/registry/v2/blobs/sha256/{digest[:2]}/{digest}/data"

    def downloads(self, content):
        path = f"/blobs/sha256:{hashlib.sha256(content).hexdigest()} "
        lines = (self.folder / "log").read_text().splitlines()
        return sum('"GET ' in line and path in line for line in lines)

    def _blob(self, name, kind, content):
        if isinstance(content, bytes):
            (self.folder / "upload").write_bytes(content)
            content = self.folder / "upload"
        with content.open("rb") as file:
            digest = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
            file.seek(0)
            begun = self.session.post(f"http://{self.address}/v2/{name}/blobs/uploads/")
            place = begun.headers["Location"]
            self.session.put(place, file, params={"digest": digest}).raise_for_status()
        media_type = kind if "/" in kind else IRONCORE + kind
        return {"mediaType": media_type, "digest": digest, "size": content.stat().st_size}

    def _manifest(self, name, tag, kind, content):
        body = json.dumps({"schemaVersion": 2, "mediaType": kind, **content}).encode()
        url = f"http://{self.address}/v2/{name}/manifests/{tag}"
        self.session.put(url, body, headers={"Content-Type": kind}).raise_for_status()
        digest = "sha256:" + hashlib.sha256(body).hexdigest()
        return {"mediaType": kind, "digest": digest, "size": len(body)}
