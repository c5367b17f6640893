"""A guest's screen: as a picture, or for a VNC viewer."""

import asyncio
import contextlib
import os
import shlex
import shutil
import struct
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from poollet.base.errors import Fatal
from poollet.base.tasks import first_of, in_thread
from poollet.client.doors import Door, Stream, opened

_RAW = 0
_NEW_SIZE = -223
_LONGEST_SIDE = 8192
# 32 bits a pixel, of which 24 are colour; little-endian; true colour; 8 bits each of red, green
# and blue, with blue in the lowest.
_PIXEL_FORMAT = struct.pack(">4B3H3B3x", 32, 24, 0, 1, 255, 255, 255, 16, 8, 0)


class _Vnc:
    """As much of the protocol (RFC 6143) as one picture takes."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._received = bytearray()

    async def take(self, count: int) -> bytes:
        while len(self._received) < count:
            more = await self._stream.read()
            if more is None:
                raise Fatal("the guest has stopped")
            self._received += more
        taken = bytes(self._received[:count])
        del self._received[:count]
        return taken

    async def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, await self.take(struct.calcsize(layout)))

    async def greet(self) -> tuple[int, int]:
        """Gives the screen's size."""
        await self.take(len("RFB 003.008\n"))
        await self._stream.write(b"RFB 003.008\n")
        (count,) = await self.unpack(">B")
        if 1 not in await self.take(count):
            raise Fatal("the screen asks for a password")
        await self._stream.write(b"\1")  # no password
        await self.take(4)
        await self._stream.write(b"\1")  # other viewers may stay
        width, height, name_length = await self.unpack(">HH16xI")
        await self.take(name_length)
        await self._stream.write(b"\0\0\0\0" + _PIXEL_FORMAT)
        await self._stream.write(struct.pack(">BxH2i", 2, 2, _RAW, _NEW_SIZE))
        return width, height

    async def picture(self, size: tuple[int, int]) -> Image.Image:
        """QEMU may first tell of a new size, and is then asked again."""
        while True:
            if max(size) > _LONGEST_SIDE:
                raise Fatal(f"the screen is over {_LONGEST_SIDE} pixels wide or high")
            picture = Image.new("RGB", size)
            await self._stream.write(struct.pack(">BBHHHH", 3, 0, 0, 0, *size))
            while await self.take(1) != b"\0":  # a bell
                pass
            (rectangles,) = await self.unpack(">xH")
            is_whole = True
            for _ in range(rectangles):
                left, top, width, height, encoding = await self.unpack(">HHHHi")
                if encoding == _NEW_SIZE:
                    size = (width, height)
                    is_whole = False
                else:
                    pixels = await self.take(width * height * 4)
                    part = Image.frombytes("RGB", (width, height), pixels, "raw", "BGRX")
                    picture.paste(part, (left, top))
            if is_whole:
                return picture


async def save_picture(door: Door, file: Path) -> None:
    try:
        async with opened(door) as stream, asyncio.timeout(60):
            vnc = _Vnc(stream)
            size = await vnc.greet()
            # While nobody looks, QEMU does not draw. So the first picture may be an old one.
            first = await vnc.picture(size)
            picture = await vnc.picture(first.size)
    except TimeoutError:
        raise Fatal("the screen sends no picture") from None
    await in_thread(picture.save, file, "PNG")


async def show_screen(door: Door, port: int, say: Callable[[str], None]) -> None:
    """Serves one viewer, on a socket that only this user can open, or else on a port."""
    viewers: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Queue()

    def arrive(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        viewers.put_nowait((reader, writer))

    async with opened(door) as trial:  # so that a refusal comes before a window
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
        async with opened(door) as stream:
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
