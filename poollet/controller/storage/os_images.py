"""The OS images that Volumes start from."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator

from iri.images import ImageName, shown
from poollet.base.errors import Transient
from poollet.base.tasks import in_thread
from poollet.base.text import quantity
from poollet.ceph.image import RbdImage
from poollet.ceph.pool import OURS, CephPool
from poollet.controller.storage.place import BASE
from poollet.controller.storage.sources import Recipe, Unusable
from poollet.images.cache import Image, ImageCache
from poollet.images.fetching.sources import require_allowed_source
from poollet.images.options import ImageOptions
from poollet.images.paced import pull_at_pace
from poollet.images.qemu_img import spelled_out

_WHILE_CONVERTED = 3  # times its size


class OsImages:
    """Pulls each once, and keeps a copy in Ceph to clone from."""

    def __init__(self, options: ImageOptions) -> None:
        self._cache = ImageCache(options)
        self._turns = weakref.WeakValueDictionary[str, asyncio.Lock]()

    @contextlib.asynccontextmanager
    async def pulled(self, reference: ImageName, recipe: Recipe) -> AsyncIterator[Image]:
        """Raises unless its disk fits into the Volume. A tenant's own is not kept."""
        if not recipe.tenant:
            yield await self._fitting(self._cache, reference, recipe.size)
            return
        cache = ImageCache(self._cache.options, recipe.tenant, _WHILE_CONVERTED * recipe.size)
        async with self._turn_for(f"tenant {recipe.tenant}"):
            try:
                yield await self._fitting(cache, reference, recipe.size)
            finally:
                if image := await in_thread(cache.find, reference):
                    await in_thread(cache.remove, reference, image)

    async def _fitting(self, cache: ImageCache, reference: ImageName, limit: int) -> Image:
        name = shown(str(reference))
        try:
            require_allowed_source(reference, cache.options, cache.tenant)
            async with self._turn_for(f"{reference}#{cache.tenant}"):
                image = await in_thread(cache.find_current, reference)
                image = image or await pull_at_pace(cache, reference, lambda *_: None)
        except (Transient, OSError) as error:
            raise Unusable(f"image {name}: {error}") from None
        if not image.format:
            raise Unusable(f"image {name} has no disk")
        if image.size > limit:
            raise Unusable(f"it is smaller than the {quantity(image.size)} of image {name}")
        return image

    async def in_ceph(self, ceph: CephPool, image: Image) -> RbdImage:
        """One for each digest, which all its Volumes are clones of."""
        name = f"{OURS}image-{image.digest.partition(':')[2]}"
        async with self._turn_for(ceph.image(name).name):
            if not await ceph.has(name):
                async with ceph.drafting(name) as draft:
                    await draft.create(image.size)
                    await self.copy(image, draft)
                    await draft.add_snapshot(BASE)
        return ceph.image(name)

    async def copy(self, image: Image, into: RbdImage) -> None:
        await into.fill_from(spelled_out([self._cache.folder(image.digest) / image.disk_file]))

    def _turn_for(self, name: str) -> asyncio.Lock:
        return self._turns.setdefault(name, asyncio.Lock())
