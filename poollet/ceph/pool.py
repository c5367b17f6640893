"""A pool of RBD images, as the controller keeps it. Each change is safe to repeat."""

import contextlib
import json
import re
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple, Self

from iri.service import Invalid
from poollet.base.errors import Transient, Waiting
from poollet.base.files import as_text
from poollet.ceph.client import WORD, Client
from poollet.ceph.image import CLIENTS_NOTE, RbdImage
from poollet.images.qemu_img import LONGEST_COPY

OURS = "poollet-"  # starts the name of each image and each user that is made here

_DRAFT = ".draft"
_DELETED_IN = "poollet.deleted-in."  # with a namespace, the key of an image's note
# librbd reads them to open an image. They hold names and settings, but no data.
_LISTS_OF_THE_POOL = "rbd_info", "rbd_mirroring", "rbd_directory", "rbd_trash"


class Capacity(NamedTuple):
    """A pool's total and free bytes."""

    total: int
    free: int


class CephPool(NamedTuple):
    """A pool, with the user that manages it."""

    client: Client
    name: str

    @classmethod
    def of(cls, secret: Mapping[str, bytes]) -> Self:
        """Raises `Invalid` for what is missing or malformed."""
        for key in ("monitors", "pool", "userID", "userKey"):
            if not secret.get(key, b"").strip():
                raise Invalid(f"its Secret has no {key}")
        name = as_text(secret["pool"]).strip()
        if not re.fullmatch(WORD, name, re.ASCII):
            raise Invalid("the pool in its Secret is malformed")
        return cls(Client.of(as_text(secret["monitors"]).strip(), secret), name)

    def image(self, name: str) -> RbdImage:
        return RbdImage(self.client, f"{self.name}/{name}")

    async def has(self, name: str) -> bool:
        return name in json.loads(await self._rbd("list", "--format=json"))

    async def capacity(self) -> Capacity:
        """Raises if the pool can't be used."""
        usage = json.loads(await self.client.run("ceph", "df", "--format=json", deadline=15))
        await self._rbd("list")
        stats = {each["name"]: each["stats"] for each in usage["pools"]}.get(self.name, {})
        free = stats.get("max_avail", 0)
        return Capacity(stats.get("stored", 0) + free, free)

    @contextlib.asynccontextmanager
    async def drafting(self, name: str) -> AsyncIterator[RbdImage]:
        """The body makes an image, which gets that name only once it is whole."""
        draft = self.image(name + _DRAFT)
        await self._remove_draft(name)
        yield draft
        await self._rbd("rename", draft.name, self.image(name).name)

    async def clone(self, parent: RbdImage, snapshot: str, child: RbdImage) -> None:
        """In this format, the parent and its snapshot can be deleted before the child."""
        source = f"{parent.name}@{snapshot}"
        await child.rbd("clone", "--rbd-default-clone-format=2", source, child.name)
        # Or a fence for the child would blocklist the guest that has the parent.
        if CLIENTS_NOTE in await child.notes():
            await child.rbd("image-meta", "remove", child.name, CLIENTS_NOTE)

    async def key_for(self, name: str) -> bytes:
        """That of a user, named like the image, who can open nothing else."""
        own, *parents = await self._lineage(name)
        objects = [("rx", each) for each in (*_LISTS_OF_THE_POOL, f"rbd_id.{name}")]
        for access, image_id in [("rwx", own), *(("rx", each) for each in parents)]:
            objects += [
                (access, f"rbd_header.{image_id}"),
                (access, f"rbd_object_map.{image_id}"),
                (access, f"rbd_data.{image_id}."),
            ]
        rights = ", ".join(
            f"allow {access} pool={self.name} object_prefix {prefix}" for access, prefix in objects
        )
        may_snapshot = f'allow command "osd pool op unmanaged-snap" with poolname="{self.name}"'
        caps = "mon", f"profile rbd, {may_snapshot}", "osd", rights
        make = "auth", "get-or-create-key", f"client.{name}", *caps
        return (await self.client.run("ceph", *make)).strip()

    async def discard(self, name: str, seconds_kept: int) -> None:
        """Moves the image to the trash, and removes its user."""
        await self._remove_draft(name)
        if await self.has(name):
            if await self.image(name).watchers():
                raise Waiting("a guest still has its image open")
            # rbd takes a time that has just passed for one in 2106.
            await self._rbd("trash", "move", f"--expires-at={max(seconds_kept, 3)} seconds", name)
        await self.client.run("ceph", "auth", "rm", f"client.{name}")

    async def note_namespace(self, name: str, namespace: str) -> None:
        """Only a Volume there may get the image of a deleted one."""
        if await self.has(name):
            await self.image(name).set_note(_DELETED_IN + namespace, "true")

    async def was_deleted_in(self, name: str, namespace: str) -> bool:
        """rbd reads no notes in the trash, so they are taken from the image's header."""
        image_id = (
            (await self._lineage(name))[0]
            if await self.has(name)
            else await self._id_in_trash(name)
        )
        if not image_id:
            return False
        header = f"--pool={self.name}", "listomapkeys", f"rbd_header.{image_id}"
        keys = (await self.client.run("rados", *header)).splitlines()
        return f"metadata_{_DELETED_IN}{namespace}".encode() in keys

    async def bring_back(self, name: str) -> None:
        """From the trash, if it is there."""
        if image_id := await self._id_in_trash(name):
            await self._rbd("trash", "restore", image_id)

    async def _id_in_trash(self, name: str) -> str:
        entries = json.loads(await self._rbd("trash", "list", "--format=json"))
        return next((str(each["id"]) for each in entries if each["name"] == name), "")

    async def empty_trash(self) -> None:
        """Removes those of our images whose time is up, and on which no clone rests."""
        for entry in json.loads(await self._rbd("trash", "list", "--long", "--format=json")):
            if entry["name"].startswith(OURS) and entry["status"].startswith("expired"):
                image = f"--image-id={entry['id']}"
                with contextlib.suppress(Transient):
                    await self._rbd("snap", "purge", image)
                    await self._rbd("trash", "remove", image, deadline=LONGEST_COPY)

    async def _remove_draft(self, name: str) -> None:
        if await self.has(name + _DRAFT):
            await self._rbd("snap", "purge", name + _DRAFT)
            await self._rbd("remove", name + _DRAFT, deadline=LONGEST_COPY)

    async def _lineage(self, name: str) -> list[str]:
        """The IDs of the image and of those that it rests on, which may be in the trash."""
        lineage = []
        which = name
        while which:
            info: dict[str, Any] = json.loads(await self._rbd("info", "--format=json", which))
            lineage.append(info["id"])
            which = f"--image-id={info['parent']['id']}" if "parent" in info else ""
        return lineage

    async def _rbd(self, *arguments: str, deadline: float = 30) -> bytes:
        return await self.client.rbd(
            f"--pool={self.name}", *arguments, about=f"Ceph pool {self.name}", deadline=deadline
        )
