"""How the operator's commands reach the daemon on this host."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from iri import keys
from iri.client import GrpcRuntime
from iri.server import is_served
from iri.service import RuntimeService
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Fatal
from poollet.base.options import StateOptions
from poollet.base.text import nearest
from poollet.options import RUNTIME_SOCKET, LocalOptions

T = TypeVar("T")


class NotHere(Fatal):
    """This host has no VM of that name."""


def runtime_socket(options: LocalOptions) -> Path:
    if options.machine_runtime_endpoint:
        return Path(options.machine_runtime_endpoint.removeprefix("unix://"))
    alone = not os.path.exists(options.runtime_socket) and is_served(RUNTIME_SOCKET)
    return RUNTIME_SOCKET if alone else options.runtime_socket


def require_served(socket: Path) -> None:
    if not is_served(socket):
        hint = "is it running, with this --state-dir?" if os.geteuid() == 0 else "try sudo"
        raise Fatal(f"poollet does not answer at {socket}: {hint}")


def with_runtime(options: LocalOptions, work: Callable[[RuntimeService], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with GrpcRuntime(socket) as runtime:
            return await work(runtime)

    socket = runtime_socket(options)
    require_served(socket)
    return asyncio.run(connected())


async def ask_agent(options: StateOptions, what: str, **query: str) -> Any:
    import aiohttp

    require_served(options.admin_socket)
    connector = aiohttp.UnixConnector(str(options.admin_socket))
    async with (
        aiohttp.ClientSession(connector=connector) as session,
        session.get(f"http://agent/{what}", params=query) as reply,
    ):
        if not reply.ok:
            raise Fatal(await reply.text())
        return await reply.json(content_type=None)


async def find_vm(runtime: RuntimeService, name: str) -> iri.Machine:
    """By NAME, NAMESPACE/NAME or ID."""
    vms = await runtime.list_machines()
    names = {vm.metadata.id: keys.machine_name(vm.metadata.labels) for vm in vms}
    found = [
        vm
        for vm in vms
        if name in (vm.metadata.id, full := names[vm.metadata.id], full.partition("/")[2])
    ]
    if not found:
        known = (each if "/" in name else each.partition("/")[2] for each in names.values())
        raise NotHere(f"no VM on this host is named {name}{nearest(name, known)}")
    if len(found) > 1:
        choices = ", ".join(f"{names[vm.metadata.id]} ({vm.metadata.id})" for vm in found)
        raise Fatal(f"{name} could be any of {choices}")
    return found[0]
