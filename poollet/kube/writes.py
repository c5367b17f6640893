"""The one way to write a status, and to hold an object by a finalizer. Neither writes in vain."""

from typing import Any, TypeVar

import msgspec

from poollet.api.meta import Object, Part
from poollet.kube.client import Kube

T = TypeVar("T", bound=Object)


async def write_status(kube: Kube, subject: T, status: Part) -> T:
    current = getattr(subject, "status")  # noqa: B009
    if status == current:
        return subject
    patch = merge_patch(msgspec.to_builtins(current), msgspec.to_builtins(status))
    return await kube.patch(subject, {"status": patch}, "status")


async def set_finalizer(kube: Kube, subject: T, finalizer: str, *, held: bool) -> T:
    current = subject.metadata.finalizers
    if (finalizer in current) == held:
        return subject
    wanted = [*current, finalizer] if held else [each for each in current if each != finalizer]
    return await kube.patch(subject, {"metadata": {"finalizers": wanted}})


def merge_patch(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    changed = {key: merge_patch(old.get(key), v) for key, v in new.items() if v != old.get(key)}
    return dict.fromkeys(old.keys() - new.keys()) | changed
