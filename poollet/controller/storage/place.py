"""Where the image of a Volume or a VolumeSnapshot is. Only its status is trusted for that."""

import re
from typing import NamedTuple, Self

from poollet.api.meta import Object
from poollet.api.storage import CEPH_PROVIDER
from poollet.ceph.pool import OURS

FINALIZER = "poollet.dev/ceph-image"
BASE = "base"  # the snapshot that clones start from, in an image that nobody writes to


class Place(NamedTuple):
    """A VolumePool, and an image's name in it."""

    pool: str  # a VolumePool
    image: str

    @classmethod
    def for_new(cls, subject: Object, pool: str) -> Self:
        return cls(pool, f"{OURS}{subject.kind_name().lower()}-{subject.uid}")

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None for what another provider has written."""
        if not text.startswith(CEPH_PROVIDER):
            return None
        pool, _, image = text.removeprefix(CEPH_PROVIDER).partition("/")
        return cls(pool, image)

    @property
    def is_of_volume(self) -> bool:
        return re.fullmatch(f"{OURS}volume-[-0-9a-f]{{36}}", self.image) is not None

    @property
    def handle(self) -> str:
        """The UID of the first Volume that had the image. Guests find the disk by it."""
        return self.image.removeprefix(f"{OURS}volume-")

    def __str__(self) -> str:
        return f"{CEPH_PROVIDER}{self.pool}/{self.image}"
