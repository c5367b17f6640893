"""ironcore-net's objects, for the runtime's apinet plug-in."""

from collections.abc import Callable
from typing import Any

from poollet.api.meta import Key, Need
from poollet.api.networks.networking import ApinetInterface
from poollet.kube.client import Kube, manifest, named
from poollet.kube.waits import Waits

_FIELD_MANAGER = "networking.ironcore.dev/libvirt-provider"


class KubeApinet:
    """Applies, deletes and watches them."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._callbacks: dict[Key, Callable[[], None]] = {}
        self._waits: Waits[Key] = Waits(kube, lambda key: self._callbacks[key]())

    async def apply(
        self, namespace: str, name: str, labels: dict[str, str], spec: dict[str, Any]
    ) -> dict[str, Any]:
        key = Key(namespace, name)
        found = await self._kube.get(ApinetInterface, key)
        if not found or any(found.spec.get(field) != v for field, v in spec.items() if v):
            wanted = ApinetInterface(metadata=named(key, labels=labels), spec=spec)
            found = await self._kube.apply(wanted, _FIELD_MANAGER)
        return manifest(found)

    async def delete(self, namespace: str, name: str) -> None:
        await self._kube.delete(ApinetInterface(metadata=named(Key(namespace, name))))

    def notify(self, namespace: str, name: str, changed: Callable[[], None] | None) -> None:
        key = Key(namespace, name)
        if changed:
            self._callbacks[key] = changed
        self._waits.set(key, [Need(ApinetInterface, key)] if changed else [])
        if not changed:
            self._callbacks.pop(key, None)
