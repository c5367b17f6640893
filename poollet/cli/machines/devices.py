"""poollet disk, poollet nic"""

from typing import TYPE_CHECKING, Annotated

import typer

from poollet.cli.api import (
    API_OPTIONS,
    Name,
    Namespace,
    NoWait,
    Timeout,
    limit_of,
    with_session,
)
from poollet.cli.output import Yes, confirm
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.api.compute import Machine
    from poollet.client.devices import Entry, Kind
    from poollet.client.session import Session

disk_app = typer.Typer(help="Add and remove a Machine's disks, as it runs.", no_args_is_help=True)
nic_app = typer.Typer(help="Add and remove a Machine's NICs, as it runs.", no_args_is_help=True)
Disk = Annotated[str, typer.Argument(help="The disk's name in that Machine.")]
Nic = Annotated[str, typer.Argument(help="The NIC's name in that Machine.")]


@disk_app.command("add")
@takes(*API_OPTIONS)
def add_disk(
    settings: Settings,
    name: Name,
    disk: Disk,
    size: Annotated[str, typer.Option("--size", metavar="SIZE", help="Such as 20Gi.")],
    volume_class: Annotated[
        str, typer.Option(metavar="NAME", help="Makes it a Volume of that class.")
    ] = "",
    namespace: Namespace = "",
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Give a Machine an empty disk. One of that name that was just removed returns instead."""
    from poollet.api.quantity import exactly
    from poollet.client.devices import DISK
    from poollet.client.launching.plan import disk_entry
    from poollet.client.sizes import size_in

    entry = disk_entry(disk, exactly(size_in("--size", size)), "", volume_class)
    limit = limit_of(timeout, no_wait)

    async def work(session: "Session") -> str:
        return await _add(session, await session.machine(name), DISK, entry, limit)

    print(with_session(settings, namespace, work))


@disk_app.command("remove")
@takes(*API_OPTIONS)
def remove_disk(
    settings: Settings,
    name: Name,
    disk: Disk,
    namespace: Namespace = "",
    yes: Yes = False,
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Take a disk from a Machine. Its host keeps a local one for a day."""
    from poollet.api.compute import VolumeEntry
    from poollet.client import devices

    limit = limit_of(timeout, no_wait)

    async def find(session: "Session") -> tuple["Machine", VolumeEntry]:
        machine = await session.machine(name)
        entry = devices.find(machine, devices.DISK, disk)
        assert isinstance(entry, VolumeEntry)
        await devices.require_removable(session, machine, entry)
        return machine, entry

    machine, entry = with_session(settings, namespace, find)
    fate = "Its host deletes it after a day; until then, `disk add` brings it back"
    if entry.ephemeral:
        fate = "Its Volume is deleted with its data"
    elif entry.volume_ref:
        fate = "Its Volume stays"
    confirm(f'Remove disk "{disk}" from {machine.key}? {fate}.', yes=yes)
    print(
        with_session(settings, namespace, lambda s: _remove(s, machine, devices.DISK, disk, limit))
    )


@nic_app.command("add")
@takes(*API_OPTIONS)
def add_nic(
    settings: Settings,
    name: Name,
    nic: Nic,
    network: Annotated[str, typer.Option(metavar="NAME", help="A Network.")] = "default",
    namespace: Namespace = "",
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Give a Machine another NIC. A guest with cloud-init sets it up at its next boot."""
    from poollet.client.devices import NIC
    from poollet.client.launching.networks import nic_on

    limit = limit_of(timeout, no_wait)

    async def work(session: "Session") -> str:
        machine = await session.machine(name)
        entry = await nic_on(session, machine.neighbour(network), coming=(), name=nic)
        return await _add(session, machine, NIC, entry, limit)

    print(with_session(settings, namespace, work))


@nic_app.command("remove")
@takes(*API_OPTIONS)
def remove_nic(
    settings: Settings,
    name: Name,
    nic: Nic,
    namespace: Namespace = "",
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Take a NIC from a Machine."""
    from poollet.client import devices

    limit = limit_of(timeout, no_wait)

    async def work(session: "Session") -> str:
        machine = await session.machine(name)
        devices.find(machine, devices.NIC, nic)
        return await _remove(session, machine, devices.NIC, nic, limit)

    print(with_session(settings, namespace, work))


async def _add(
    session: "Session", machine: "Machine", kind: "Kind", entry: "Entry", limit: float | None
) -> str:
    from poollet.client import devices

    when = await _when(session, machine, kind, entry.name, limit)
    await devices.add(session, machine, kind, entry, None if when else limit)
    subject = f'{kind.noun} "{entry.name}"'
    return f"{machine.name} gets {subject} {when}" if when else f"{machine.name} has {subject}"


async def _remove(
    session: "Session", machine: "Machine", kind: "Kind", name: str, limit: float | None
) -> str:
    from poollet.client import devices

    when = await _when(session, machine, kind, name, limit)
    await devices.remove(session, machine, kind, name, None if when else limit)
    subject = f'{kind.noun} "{name}"'
    return f"{machine.name} loses {subject} {when}" if when else f"{subject} is removed"


async def _when(
    session: "Session", machine: "Machine", kind: "Kind", name: str, limit: float | None
) -> str:
    """Empty if the command is to wait for it."""
    from poollet.client.devices import waits_for_restart

    if not machine.status.machine_id:
        return "before its first start"
    if await waits_for_restart(session, machine, kind, name):
        return f"at its next start, since that is on SATA: poollet restart {machine.name}"
    return "" if limit else "soon"
