"""One RBD image. Each change is safe to repeat."""

import base64
import contextlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from poollet.base.errors import Transient
from poollet.base.programs import output_of
from poollet.ceph.client import Client, in_memory
from poollet.images.qemu_img import LONGEST_COPY, qemu_img

CLIENTS_NOTE = "poollet.clients"  # in an image's metadata: who last had it open

_LONGEST_READ = 16 << 20
_DEADLINE = 10  # seconds
_DECRYPTION_DEADLINE = 60  # LUKS makes trying a passphrase slow on purpose


def snapshot_name(snapshot_id: str) -> str:
    """Of a MachineSnapshot's part in an image."""
    return f"poollet-{snapshot_id}"


class RbdImage(NamedTuple):
    """An image, with the user and the passphrase that open it."""

    client: Client
    name: str  # POOL/NAME
    passphrase: bytes | None = None

    def __repr__(self) -> str:
        return f"Ceph image {self.name}"

    @property
    def as_stored(self) -> "RbdImage":
        """An encrypted image with its LUKS header, and not as a guest sees it."""
        return self._replace(passphrase=None)

    async def size(self) -> int:
        deadline = _DECRYPTION_DEADLINE if self.passphrase else _DEADLINE
        info = await self._qemu_img(["info", "--output=json"], deadline=deadline)
        return int(json.loads(info)["virtual-size"])

    async def fill_from(self, source: str) -> None:
        """`source` names a disk as qemu-img takes it."""
        await self._qemu_img(["convert", "-n", "-W", "-O", "raw", source], deadline=LONGEST_COPY)

    async def copy_to(self, file: Path, output_format: Sequence[str], snapshot: str) -> None:
        before = ["convert", "-O", *output_format]
        await self._qemu_img(before, str(file), snapshot=snapshot, deadline=LONGEST_COPY)

    async def changes(self, older: str, newer: str) -> list[tuple[int, int]]:
        """The offset and length of all that was written or discarded between two snapshots."""
        command = "diff", "--format=json", f"--from-snap={older}", f"{self.name}@{newer}"
        listed = json.loads(await self.rbd(*command, deadline=LONGEST_COPY))
        return [(each["offset"], each["length"]) for each in listed]

    async def copy_extents(
        self, snapshot: str, extents: Sequence[tuple[int, int]], layer: Path
    ) -> None:
        """Into an empty qcow2 file without a parent. QEMU fills that as it reads through it."""
        reads = (
            f"read -q {start} {min(_LONGEST_READ, offset + length - start)}\n"
            for offset, length in extents
            for start in range(offset, offset + length, _LONGEST_READ)
        )
        file = {"driver": "file", "filename": str(layer)}
        with self.for_qemu(snapshot) as (node, secrets, descriptors):
            name = "json:" + json.dumps({"driver": "qcow2", "file": file, "backing": node})
            await output_of(
                *("qemu-io", "--copy-on-read", "--cache=unsafe", *secrets, name),
                given="".join(reads).encode(),
                pass_fds=descriptors,
                deadline=LONGEST_COPY,
            )

    async def snapshots(self) -> dict[str, int]:
        """The image's size in each, by its name."""
        listed = await self.rbd("snap", "list", "--format=json", self.name, deadline=_DEADLINE)
        return {each["name"]: each["size"] for each in json.loads(listed)}

    async def add_snapshot(self, name: str) -> None:
        """It must be new. A guest may be paused for this, so it is one quick call."""
        await self.rbd("snap", "create", f"{self.name}@{name}", deadline=_DEADLINE)

    async def require_snapshot(self, name: str) -> None:
        if name not in await self.snapshots():
            await self.add_snapshot(name)

    async def remove_snapshot(self, name: str) -> None:
        """Ceph keeps it out of sight for as long as a clone rests on it."""
        if name in await self.snapshots():
            await self.rbd("snap", "remove", f"{self.name}@{name}")

    async def roll_back(self, snapshot: str) -> None:
        await self.rbd("snap", "rollback", f"{self.name}@{snapshot}", deadline=LONGEST_COPY)

    async def grow(self, size: int) -> None:
        if size > await self.as_stored.size():
            await self.rbd("resize", f"--size={size}B", self.name)

    async def resize(self, size: int) -> None:
        info = json.loads(await self.rbd("info", "--format=json", self.name))
        if size != info["size"]:  # rbd takes the present size for a mistake
            command = "resize", "--allow-shrink", f"--size={size}B", self.name
            await self.rbd(*command, deadline=LONGEST_COPY)

    async def create(self, size: int) -> None:
        await self.rbd("create", f"--size={size}B", self.name)

    async def encrypt(self) -> None:
        """For a new image. Its LUKS header takes some of its size."""
        assert self.passphrase
        command = "encryption", "format", self.name, "luks2", "/dev/stdin"
        given = self.passphrase
        # Before Ceph 18, rbd drops a key's last newline, which QEMU keeps.
        if given.endswith(b"\n") and re.search(
            rb"version 1[67]\.", await output_of("rbd", "--version")
        ):
            given += b"\n"
        await self.rbd(*command, given=given, deadline=_DECRYPTION_DEADLINE)

    async def notes(self) -> dict[str, str]:
        """Its metadata, which a clone inherits."""
        listed = await self.rbd("image-meta", "list", "--format=json", self.name)
        return dict(json.loads(listed or "{}"))

    async def set_note(self, key: str, text: str) -> None:
        await self.rbd("image-meta", "set", self.name, key, text)

    async def remove_note(self, key: str) -> None:
        await self.rbd("image-meta", "remove", self.name, key)

    async def watchers(self) -> list[str]:
        """The addresses of the clients that have it open."""
        status = json.loads(await self.rbd("status", "--format=json", self.name))
        return [each["address"] for each in status["watchers"]]

    async def rbd(self, *arguments: str, given: bytes = b"", deadline: float = 30) -> bytes:
        return await self.client.rbd(*arguments, about=str(self), given=given, deadline=deadline)

    async def _qemu_img(
        self, before: Sequence[str], *after: str, snapshot: str = "", deadline: float
    ) -> bytes:
        """The image stands between the arguments `before` and `after`."""
        with self.for_qemu(snapshot) as (node, secrets, descriptors):
            arguments = *before, *secrets, "json:" + json.dumps(node), *after
            return await qemu_img(*arguments, pass_fds=descriptors, deadline=deadline)

    @contextlib.contextmanager
    def for_qemu(self, snapshot: str) -> Iterator[tuple[object, list[str], list[int]]]:
        """Its block node, the arguments that define its secrets, and their descriptors."""
        pool, image = self.name.split("/")
        servers = [{"host": host, "port": str(port)} for host, port in self.client.monitors]
        rbd: dict[str, object] = {"driver": "rbd", "pool": pool, "image": image, "server": servers}
        rbd["conf"] = os.devnull
        if snapshot:
            rbd["snapshot"] = snapshot
        if self.client.user:
            rbd |= {"user": self.client.user, "key-secret": "key"}
        if self.passphrase:
            rbd["encrypt"] = {"format": "luks2", "key-secret": "passphrase"}
        with (
            in_memory(base64.b64encode(self.client.key)) as key,
            in_memory(base64.b64encode(self.passphrase or b"")) as passphrase,
        ):
            secrets = [
                f"--object=secret,id={name},format=base64,file=/proc/self/fd/{descriptor}"
                for name, descriptor in (("key", key), ("passphrase", passphrase))
            ]
            try:
                yield {"driver": "raw", "file": rbd}, secrets, [key, passphrase]
            except Transient as error:
                raise Transient(f"{self}: {error}") from None
