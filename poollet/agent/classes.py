"""MachineClasses, and the runtime's classes that they map to."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from iri.service import RuntimeService, Unsupported
from iri.v1alpha1 import machine_pb2 as iri
from poollet.api.capabilities import validate_capabilities, validate_settings
from poollet.api.compute import MachineClass
from poollet.api.quantity import whole
from poollet.base.documents import convert, read_documents
from poollet.base.errors import Fatal


class _Named(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(min_length=1)]


class _InFile(msgspec.Struct):
    metadata: _Named
    capabilities: dict[str, str]


def runtime_class(name: str, capabilities: Mapping[str, str | int]) -> iri.MachineClass:
    resources = {resource: whole(amount) for resource, amount in capabilities.items()}
    return iri.MachineClass(name=name, capabilities={"resources": resources})


def read_classes(path: Path) -> list[iri.MachineClass]:
    classes: dict[str, iri.MachineClass] = {}
    for number, document in enumerate(read_documents(path), start=1):
        entry = convert(document, _InFile, f"{path}, class {number}")
        name = entry.metadata.name
        try:
            read = runtime_class(name, entry.capabilities)
        except ValueError as error:
            raise Fatal(f"{path}, class {name!r}: {error}") from None
        if {"cpu", "memory"} - entry.capabilities.keys():
            raise Fatal(f"{path}, class {name!r}: {validate_capabilities(entry.capabilities)}")
        if problem := validate_settings(read.capabilities.resources):
            raise Fatal(f"{path}, class {name!r}: {problem}")
        if classes.setdefault(name, read) != read:
            raise Fatal(f"{path}: two different classes are named {name!r}")
    if not classes:
        raise Fatal(f"{path} lists no MachineClass")
    return list(classes.values())


async def map_classes(
    runtime: RuntimeService, classes: Iterable[MachineClass], *, offer: bool = True
) -> dict[str, iri.MachineClassStatus]:
    """Offers the API's classes, and gives the runtime's class for each that has one."""
    offered = []
    for each in classes:
        with contextlib.suppress(ValueError):
            offered.append(runtime_class(each.name, each.capabilities))
    if offer:
        with contextlib.suppress(Unsupported):
            await runtime.offer_classes(offered)
    available = await runtime.status()
    return {each.name: found for each in offered if (found := counterpart(each, available))}


def counterpart(
    wanted: iri.MachineClass, available: Sequence[iri.MachineClassStatus]
) -> iri.MachineClassStatus | None:
    """Of the classes with equal capabilities, the namesake, else the only one."""
    equal = [each for each in available if each.machine_class.capabilities == wanted.capabilities]
    namesakes = [each for each in equal if each.machine_class.name == wanted.name]
    candidates = namesakes or equal
    return candidates[0] if len(candidates) == 1 else None
