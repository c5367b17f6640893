"""Makes a plan's objects, waits for the Machine, and takes all back if that fails."""

import asyncio
import contextlib

from msgspec.structs import replace

from poollet.api.compute import Machine, MachineClass
from poollet.api.core import Secret
from poollet.api.meta import Object, OwnerReference
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import Network
from poollet.api.profiles import PROFILE, MachineProfile
from poollet.api.trash import PROTECTED, SKIP_TRASH, UNDELETES
from poollet.base.documents import as_readable_yaml
from poollet.base.errors import Fatal, Transient
from poollet.client.launching.classes import remove_if_unused
from poollet.client.launching.plan import Plan
from poollet.client.machine_waiting import wait_until, wait_until_gone
from poollet.client.session import Session
from poollet.kube.client import Scope, manifest
from poollet.kube.errors import Conflict, NotFound

_TIME_TO_TAKE_BACK = 60.0  # seconds


async def launch(
    session: Session, plan: Plan, *, wait: bool, timeout: float, takes_back: bool = True
) -> Machine:
    """Gives the Machine. If it was waited for, it has its disks, and the power that it asks for."""
    made: list[Object] = []
    try:
        await create_shared(session, plan, made)
        own = []
        for each in plan.own:
            own.append(await session.kube.create(each))
            made.append(own[-1])
        machine = await session.kube.create(plan.machine)
        made.append(machine)
        owner = owner_of_own(machine)
        for each in own:
            await session.kube.patch(each, {"metadata": {"ownerReferences": [owner]}})
        if wait:
            return await wait_until(session, machine, lambda now: now.has_its_power, timeout)
        return machine
    except (Fatal, Transient, asyncio.CancelledError):
        if takes_back:
            await take_back(session, made)
        raise


async def create_shared(session: Session, plan: Plan, made: list[Object]) -> None:
    for each in plan.shared:
        with contextlib.suppress(Conflict):  # another launch was quicker
            made.append(await session.kube.create(each))


def owner_of_own(machine: Machine) -> OwnerReference:
    return replace(machine.as_owner(), controller=True)


async def take_back(session: Session, made: list[Object]) -> None:
    try:
        if await _has_started(session, made):
            session.progress.print("its guest has started after all, so it stays")
            return
        for each in reversed(made):
            await _remove(session, each)
        if made:
            session.progress.print("what was made for it is removed again")
    except (Fatal, Transient) as error:
        names = ", ".join(map(str, made))
        session.progress.print(f"these may be left, as removing them failed ({error}): {names}")


async def _has_started(session: Session, made: list[Object]) -> bool:
    """Asks the API itself: we may have given up on an old status, and someone may use the guest."""
    if not (made and isinstance(made[-1], Machine)):
        return False
    now = await session.kube.get(Machine, made[-1].key)
    return now is not None and now.status.state not in ("", "Pending", "Terminating")


async def _remove(session: Session, subject: Object) -> None:
    if isinstance(subject, MachineClass):
        await remove_if_unused(session, subject)
    elif isinstance(subject, Machine):
        is_new = UNDELETES not in subject.metadata.annotations  # so it has no data to keep
        marks = {SKIP_TRASH: "true" if is_new else None}
        with contextlib.suppress(NotFound):
            await session.edit(
                subject, {"metadata": {"annotations": marks, "labels": {PROTECTED: None}}}
            )
        await session.kube.delete(subject)
        await wait_until_gone(session, subject, _TIME_TO_TAKE_BACK)
    elif not await _is_used(session, subject):
        await session.kube.delete(subject)


async def _is_used(session: Session, subject: Object) -> bool:
    """Another launch may have found it meanwhile."""
    machines, _ = await session.kube.list(Machine, Scope(subject.key.namespace))
    if isinstance(subject, MachineProfile):
        return any(each.metadata.annotations.get(PROFILE) == subject.name for each in machines)
    if isinstance(subject, Network | Prefix):
        entries = (entry for each in machines for entry in each.spec.network_interfaces)
        return any(entry.network_name == subject.name for entry in entries)
    return False


def as_yaml(plan: Plan) -> str:
    """For `kubectl apply -f -`. First-boot data stays readable, so that it can be edited."""
    documents = []
    for subject in plan.objects:
        document = manifest(subject)
        if isinstance(subject, Secret):
            del document["data"]
            document["stringData"] = {key: data.decode() for key, data in subject.data.items()}
        documents.append(document)
    return as_readable_yaml(documents)
