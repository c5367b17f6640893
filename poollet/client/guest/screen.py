"""A guest's screen: as a picture, or for a VNC viewer."""

import asyncio
import contextlib
import io
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from poollet.base.tasks import first_of, in_thread
from poollet.client.guest.subresources import Stream, Subresource, opened, read_all


async def save_picture(subresource: Subresource, file: Path) -> None:
    """libvirt gives PNG or PPM, by its version."""
    picture = await read_all(subresource._replace(url=f"{subresource.url}/picture"))
    await in_thread(lambda: Image.open(io.BytesIO(picture)).save(file, "PNG"))


async def show_screen(subresource: Subresource, port: int, say: Callable[[str], None]) -> None:
    """Serves one viewer, on a socket that only this user can open, or else on a port."""
    viewers: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Queue()

    def arrive(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        viewers.put_nowait((reader, writer))

    async with opened(subresource) as trial:  # so that a refusal comes before a window
        await trial.read()
    with tempfile.TemporaryDirectory() as private:
        if port:
            server = await asyncio.start_server(arrive, "127.0.0.1", port)
            say(f"point a VNC viewer at 127.0.0.1:{port}; the first to come gets the screen")
        else:
            server = await asyncio.start_unix_server(arrive, f"{private}/screen")
            say(await _start_viewer(f"{private}/screen"))
        reader, writer = await viewers.get()
        server.close()
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        async with opened(subresource) as stream:
            await first_of(_from_viewer(reader, stream), _to_viewer(stream, writer))


async def _start_viewer(path: str) -> str:
    """Gives what to tell the user."""
    commands = [["remote-viewer", f"vnc+unix://{path}"], ["vncviewer", path]]
    has_display = "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    for command in commands:
        if shutil.which(command[0]) and (has_display or sys.platform == "darwin"):
            await in_thread(os.posix_spawnp, command[0], command, os.environ)
            return f"showing the screen in {command[0]}"
    choices = " or ".join(f"`{shlex.join(command)}`" for command in commands)
    return f"waiting for a viewer: run {choices}, or give --port or --png"


async def _from_viewer(reader: asyncio.StreamReader, stream: Stream) -> None:
    while data := await reader.read(1 << 15):
        await stream.write(data)


async def _to_viewer(stream: Stream, writer: asyncio.StreamWriter) -> None:
    while (data := await stream.read()) is not None:
        writer.write(data)
        await writer.drain()
