"""Which images and subnets each tenant may use. It is kept, for a start without the API."""

import contextlib
import ipaddress
from collections.abc import Callable, Iterable, Mapping, Sequence

import msgspec

from iri.images import ImageName, is_shared
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Lasting
from poollet.base.files import write_file
from poollet.base.options import Subnet
from poollet.base.tasks import in_thread
from poollet.images.cache import ImageCache
from poollet.runtime.networks.subnets import is_within, overlap
from poollet.runtime.options import RuntimeOptions


class Tenant(msgspec.Struct, frozen=True):
    """Field names are the stored format."""

    shared_images: tuple[str, ...] = ()
    subnets: tuple[str, ...] = ()
    storage_left: int | None = None

    @property
    def ranges(self) -> list[Subnet]:
        return [ipaddress.ip_network(each) for each in self.subnets]


class Tenants:
    """A namespace that is not among them is the operator's, and has no such limits."""

    def __init__(self, options: RuntimeOptions) -> None:
        self.listeners: list[Callable[[str], None]] = []  # they hear of a namespace that changed
        self.by_name: dict[str, Tenant] = {}
        self._options = options
        self._file = options.private_dir / "tenants.json"
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):  # the agent tells again
            self.by_name = msgspec.json.decode(self._file.read_bytes(), type=dict[str, Tenant])

    async def set(self, told: Mapping[str, extension.Tenant]) -> None:
        before = self.by_name
        self.by_name = {
            name: Tenant(
                tuple(each.shared_images),
                tuple(each.subnets),
                each.storage_left if each.storage_left >= 0 else None,
            )
            for name, each in told.items()
        }
        changed = {name for name, _ in before.items() ^ self.by_name.items()}
        for namespace in changed:
            for listener in self.listeners:
                listener(namespace)
        if changed:
            with contextlib.suppress(OSError):  # a full disk must not hold up a deletion
                await in_thread(write_file, self._file, msgspec.json.encode(self.by_name))

    def cache_for(self, namespace: str, image: ImageName | None) -> ImageCache:
        """The operator's, or for an image that is not shared, the tenant's own part of it."""
        tenant = self.by_name.get(namespace)
        if not (tenant and image) or is_shared(image, tenant.shared_images):
            return ImageCache(self._options)
        return ImageCache(self._options, namespace, tenant.storage_left)

    def require_own_subnets(self, namespace: str, subnets: Sequence[Subnet]) -> None:
        """A host can't have two bridges with one subnet, so the first would block the second."""
        tenant = self.by_name.get(namespace)
        for subnet in subnets if tenant else ():
            assert tenant
            if tenant.subnets and not any(is_within(subnet, each) for each in tenant.ranges):
                own = " and ".join(tenant.subnets)
                raise Lasting(f"subnet {subnet} is not this tenant's, which has {own}")
            if not tenant.subnets and any(overlap(subnet, each) for each in self._all_ranges()):
                raise Lasting(f"subnet {subnet} is another tenant's")

    def _all_ranges(self) -> Iterable[Subnet]:
        return (each for tenant in self.by_name.values() for each in tenant.ranges)
