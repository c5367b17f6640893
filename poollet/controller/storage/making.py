"""Makes a Volume's image in Ceph: empty, or from an OS image, or as a clone."""

import asyncio
import contextlib
import functools
from typing import TYPE_CHECKING

from iri.images import ImageName
from poollet.base.errors import Transient
from poollet.base.text import quantity
from poollet.ceph.image import RbdImage
from poollet.ceph.pool import CephPool
from poollet.controller.storage.place import BASE
from poollet.controller.storage.sources import Parent, Recipe, Unusable
from poollet.images.options import ImageOptions

if TYPE_CHECKING:
    from poollet.controller.storage.os_images import OsImages

LUKS_HEADER = 16 << 20  # at most; an encrypted image is that much larger than its Volume

_ENCRYPTED = "poollet.encrypted"  # in an image's metadata


class Maker:
    """Makes the image that a `Recipe` describes."""

    def __init__(self, options: ImageOptions) -> None:
        self._options = options
        self._deriving_a_key = asyncio.Lock()  # which takes up to a GiB of memory

    async def make(self, ceph: CephPool, name: str, recipe: Recipe) -> None:
        if await ceph.has(name):
            return
        source = recipe.source
        async with ceph.drafting(name) as draft:
            draft = draft._replace(passphrase=recipe.passphrase)
            if isinstance(source, Parent):
                await self._clone(ceph, source, draft, recipe)
            elif source and not (recipe.passphrase or recipe.tenant):
                async with self._os_images.pulled(source, recipe) as image:
                    await ceph.clone(await self._os_images.in_ceph(ceph, image), BASE, draft)
            else:
                await self._create(draft, source, recipe)
            await draft.grow(stored_size(recipe.size, is_encrypted=bool(recipe.passphrase)))

    async def _create(self, draft: RbdImage, source: ImageName | None, recipe: Recipe) -> None:
        """It gets a copy of its OS image if it is encrypted, or no quota would count the base."""
        pulling = self._os_images.pulled(source, recipe) if source else contextlib.nullcontext()
        async with pulling as image:
            await draft.create(stored_size(recipe.size, is_encrypted=bool(recipe.passphrase)))
            if recipe.passphrase:
                async with self._deriving_a_key:
                    await draft.encrypt()
                await draft.set_note(_ENCRYPTED, "true")
            if image:
                await self._os_images.copy(image, draft)

    async def _clone(self, ceph: CephPool, parent: Parent, draft: RbdImage, recipe: Recipe) -> None:
        source = ceph.image(parent.place.image)
        stored = (await source.snapshots()).get(parent.snapshot)
        if not stored:
            raise Unusable("its snapshot is gone")
        if await is_encrypted(source) != bool(recipe.passphrase):
            raise Unusable("it must be encrypted if its snapshot is, and only then")
        # Newer Ceph adds room for the header by itself.
        if stored > recipe.size + (2 * LUKS_HEADER if recipe.passphrase else 0):
            raise Unusable(f"it is smaller than the {quantity(stored)} of its snapshot")
        await ceph.clone(source, parent.snapshot, draft)
        if recipe.passphrase:
            try:
                async with self._deriving_a_key:
                    await draft.size()
            except Transient as error:
                raise Unusable(f"it needs the encryptionKey of its snapshot: {error}") from None

    @functools.cached_property
    def _os_images(self) -> "OsImages":
        from poollet.controller.storage.os_images import OsImages  # slow to load

        return OsImages(self._options)


def stored_size(size: int, *, is_encrypted: bool) -> int:
    return size + LUKS_HEADER if is_encrypted else size


async def is_encrypted(image: RbdImage) -> bool:
    return _ENCRYPTED in await image.notes()
