"""Finds the MachineClass for a size, or words a new one."""

import contextlib
from collections.abc import Mapping

from poollet.api.capabilities import validate_capabilities
from poollet.api.compute import MADE_FOR, Machine, MachineClass
from poollet.api.meta import Key, ObjectMeta
from poollet.api.quantity import whole
from poollet.api.storage import VolumeClass
from poollet.base.errors import Fatal
from poollet.base.text import nearest
from poollet.client.session import Session
from poollet.kube.errors import Denied, NotServed


async def class_named(session: Session, name: str) -> MachineClass:
    if found := await session.kube.get(MachineClass, Key("", name)):
        return found
    classes, _ = await session.kube.list(MachineClass)
    raise Fatal(f"there is no MachineClass {name}{nearest(name, (c.name for c in classes))}")


async def class_with(session: Session, capabilities: Mapping[str, str | int]) -> MachineClass:
    """One that is new has no UID."""
    if error := validate_capabilities(capabilities):
        raise Fatal(f"that size can't be used: {error}")
    wanted = _amounts(capabilities)
    classes, _ = await session.kube.list(MachineClass)
    usable = (each for each in classes if not (each.validation_error or each.deleting))
    if found := next((each for each in usable if _amounts(each.capabilities) == wanted), None):
        return found
    memory = _spelled(wanted["memory"])
    if not memory:
        raise Fatal(
            f"--memory {capabilities['memory']} is no whole number of MiB: write 2Gi or 512Mi"
        )
    name = f"{wanted['cpu']}cpu-{memory.lower()}"
    if len(wanted) > 2:
        raise Fatal(
            "no MachineClass has that size and the same devices: make one, and give --class"
        )
    if any(each.name == name for each in classes):
        raise Fatal(f"MachineClass {name} has another size than its name says: give --class")
    spelled: dict[str, str | int] = {"cpu": str(wanted["cpu"]), "memory": memory}
    metadata = ObjectMeta(name=name, annotations={MADE_FOR: session.namespace})
    return MachineClass(metadata=metadata, capabilities=spelled)


async def remove_if_unused(session: Session, machine_class: MachineClass) -> None:
    """Takes back a class that we made in vain. A tenant may not, and leaves a standard one."""
    with contextlib.suppress(Denied):
        machines, _ = await session.kube.list(Machine)
        if all(each.spec.machine_class_ref.name != machine_class.name for each in machines):
            await session.kube.delete(machine_class)


async def is_volume_class_known(session: Session, name: str) -> bool:
    """A storage provider may serve a class that has no object here."""
    with contextlib.suppress(Denied, NotServed):
        return bool(await session.kube.get(VolumeClass, Key("", name)))
    return False


def _amounts(capabilities: Mapping[str, str | int]) -> dict[str, int]:
    return {name: whole(amount) for name, amount in capabilities.items()}


def _spelled(size: int) -> str:
    for unit, factor in (("Gi", 1 << 30), ("Mi", 1 << 20)):
        if size % factor == 0:
            return f"{size // factor}{unit}"
    return ""
