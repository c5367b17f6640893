"""The commands that look into a guest: on its own host, or from anywhere by a kubeconfig."""

import os
import re
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import (
    API_OPTIONS,
    Name,
    Namespace,
    has_kubeconfig,
    users_kubeconfig,
    with_session,
)
from poollet.cli.output import Format, Output, print_json, print_table
from poollet.cli.settings import Settings, takes
from poollet.options import LocalOptions, UserOptions

if TYPE_CHECKING:
    from iri.service import RuntimeService
    from poollet.client.session import Session

app = typer.Typer()
_ESCAPES = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|\xc2[\x80-\x9f]")


@app.command(context_settings={"allow_interspersed_args": False})
@takes(*API_OPTIONS)
def ssh(
    settings: Settings,
    name: Name,
    command: Annotated[list[str] | None, typer.Argument(help="Else a shell.")] = None,
    user: Annotated[str, typer.Option("--user", "-l", help="Else the one that launch made.")] = "",
    identity: Annotated[
        Path | None, typer.Option("--identity", "-i", metavar="FILE", help="A private key.")
    ] = None,
    namespace: Namespace = "",
) -> None:
    """Log in to a guest, by way of its host. Options go before the name."""
    from poollet.client.guest.ssh import ssh_command

    words = command or []
    if words and words[0] == "--":
        words = words[1:]
    elif words and words[0].startswith("-"):
        raise Fatal(f"options such as {words[0]} go before the Machine's name")

    async def work(session: "Session") -> list[str]:
        return ssh_command(session, await session.machine(name), user, identity, words)

    arguments = with_session(settings, namespace, work)
    try:
        os.execvp(arguments[0], arguments)
    except FileNotFoundError:
        raise Fatal("ssh is not installed") from None


@app.command()
@takes(*API_OPTIONS)
def tunnel(
    settings: Settings,
    name: Name,
    port: Annotated[int, typer.Argument(min=1, max=65535, help="The guest's TCP port.")],
    namespace: Namespace = "",
) -> None:
    """Join standard input and output to a guest's port, as ssh's ProxyCommand needs it."""
    from poollet.client.guest.terminal import attach_port

    async def work(session: "Session") -> None:
        await attach_port(session, await session.machine(name), port)

    with_session(settings, namespace, work)


@app.command()
@takes(*API_OPTIONS)
def screen(
    settings: Settings,
    name: Name,
    png: Annotated[Path | None, typer.Option(metavar="FILE", help="Only save a picture.")] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Serve one viewer at this port of 127.0.0.1.")
    ] = 0,
    namespace: Namespace = "",
) -> None:
    """Show a guest's screen in a VNC viewer. Its profile needs `screen: true`."""
    from poollet.client.guest.screen import save_picture, show_screen
    from poollet.client.guest.subresources import subresource_of

    if png and port:
        raise Fatal("give either --png or --port")

    async def work(session: "Session") -> None:
        subresource = await subresource_of(session, await session.machine(name), "screen")
        await (
            save_picture(subresource, png)
            if png
            else show_screen(subresource, port, session.progress.print)
        )

    with_session(settings, namespace, work)


@app.command()
@takes(LocalOptions, UserOptions)
def console(settings: Settings, name: Name, namespace: Namespace = "") -> None:
    """Join this terminal to a guest's serial port. Ctrl-] leaves."""
    from poollet.base.tls import client_context
    from poollet.cli.hosts.local import with_runtime
    from poollet.client.guest.subresources import Subresource, subresource_of
    from poollet.client.guest.terminal import attach_console

    async def here(runtime: "RuntimeService") -> None:
        url = await runtime.exec(vm_id)
        await attach_console(
            Subresource(url, {"ssl": client_context()} if url.startswith("https") else {})
        )

    async def anywhere(session: "Session") -> None:
        await attach_console(await subresource_of(session, await session.machine(name), "exec"))

    if vm_id := _vm_here(settings, namespace, name):
        return with_runtime(settings.get(LocalOptions), here)
    return with_session(settings, namespace, anywhere)


@app.command()
@takes(LocalOptions, UserOptions)
def logs(
    settings: Settings,
    name: Name,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing.")] = False,
    namespace: Namespace = "",
) -> None:
    """Print what a guest wrote to its serial port."""
    from poollet.cli.hosts.local import with_runtime
    from poollet.client.guest.subresources import log_of

    async def here(runtime: "RuntimeService") -> None:
        await _print_log(runtime.read_log(vm_id, follow=follow))

    async def anywhere(session: "Session") -> None:
        await _print_log(log_of(session, await session.machine(name), follow=follow))

    if vm_id := _vm_here(settings, namespace, name):
        return with_runtime(settings.get(LocalOptions), here)
    return with_session(settings, namespace, anywhere)


@app.command()
@takes(LocalOptions, UserOptions)
def explain(
    settings: Settings, name: Name, namespace: Namespace = "", output: Output = Format.table
) -> None:
    """Show what a Machine waits for, and what would happen next. This changes nothing."""
    import asyncio

    import msgspec

    from poollet.cli.hosts.local import ask_agent
    from poollet.client.guest.subresources import explanation_of

    async def anywhere(session: "Session") -> Any:
        return msgspec.to_builtins(await explanation_of(session, await session.machine(name)))

    local = settings.get(LocalOptions)
    if _goes_by_this_host(settings, local.admin_socket):
        found = asyncio.run(ask_agent(local, "explain", name=_full_name(namespace, name)))
    else:
        found = with_session(settings, namespace, anywhere)
    if output is Format.json:
        print_json(found)
    else:
        _print_explanation(found)


def _goes_by_this_host(settings: Settings, socket: Path) -> bool:
    """The host's own socket needs no API. A kubeconfig with a namespace asks for the API."""
    import asyncio
    import contextlib

    from iri.server import is_served
    from poollet.credentials.connect import load_credentials

    if settings.has_flag("kubeconfig"):
        return False
    if not is_served(socket):
        return not has_kubeconfig(settings)  # then its failure has the better hint
    if kubeconfig := users_kubeconfig(settings):
        with contextlib.suppress(Fatal):
            return asyncio.run(load_credentials(kubeconfig)).namespace == "default"
    return True


def _vm_here(settings: Settings, namespace: str, name: str) -> str:
    """The ID of its VM on this host. Empty if the API is to be asked."""
    from poollet.cli.hosts.local import NotHere, find_vm, runtime_socket, with_runtime

    local = settings.get(LocalOptions)
    if not _goes_by_this_host(settings, runtime_socket(local)):
        return ""
    try:
        vm = with_runtime(local, lambda runtime: find_vm(runtime, _full_name(namespace, name)))
    except NotHere:
        if not has_kubeconfig(settings):
            raise
        return ""
    return vm.metadata.id


def _full_name(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace and "/" not in name else name


async def _print_log(chunks: AsyncIterator[bytes]) -> None:
    # A guest is a tenant's, and must not steer the operator's terminal.
    controls = bytes([*range(9), *range(11, 32), 127]) if sys.stdout.isatty() else b""
    async for chunk in chunks:
        plain = _ESCAPES.sub(b"", chunk) if controls else chunk
        sys.stdout.buffer.write(plain.translate(None, controls))
        sys.stdout.buffer.flush()


def _print_explanation(found: dict[str, Any]) -> None:
    from poollet.logs import printable

    vm = f"its VM is {found['vm']}" if found["vm"] else "it has no VM"
    pool = f"in pool {found['pool']}" if found.get("pool") else "in no pool"
    print(printable(f"{found['machine']} is {found['state']}, {pool}; {vm}."), end="\n\n")
    if found["devices"]:
        columns = ["kind", "name", "desired", "existing", "state"]
        print_table(
            [c.upper() for c in columns], ([d[c] for c in columns] for d in found["devices"])
        )
        print()
    for heading, lines in (("Waits for", found["waitsFor"]), ("Next calls", found["nextCalls"])):
        print(f"{heading}:", *(map(printable, lines) if lines else ["nothing"]), sep="\n  ")
    for operation in found.get("operations", []):
        progress = f"{operation['bytesDone'] >> 20} of {operation['bytesTotal'] >> 20} MiB"
        print(printable(f"Under way: {operation['kind']} of {operation['subject']}, {progress}"))
