"""Runs qemu-img."""

import asyncio
import json
from collections.abc import Sequence
from pathlib import Path

from poollet.base.errors import Transient
from poollet.base.programs import output_of

LONGEST_COPY = 24 * 3600.0  # seconds


async def qemu_img(
    *arguments: str | Path, pass_fds: Sequence[int] = (), deadline: float = 60
) -> bytes:
    try:
        return await output_of("qemu-img", *arguments, pass_fds=pass_fds, deadline=deadline)
    except Transient as error:
        raise Transient(str(error).rpartition("': ")[2]) from None  # less the file's long name


def qemu_img_blocking(*arguments: str | Path) -> bytes:
    """The same, for code that runs in a thread."""
    return asyncio.run(qemu_img(*arguments))


def format_of(layer: Path) -> str:
    """Our own files end in their format, so that none is ever probed."""
    return layer.suffix.removeprefix(".")


def spelled_out(chain: Sequence[Path]) -> str:
    """A disk's name for qemu-img, from its layers with the top first. No header adds a file."""
    below = None
    for layer in reversed(chain):
        node = {"driver": format_of(layer), "file": {"driver": "file", "filename": str(layer)}}
        below = node | {"backing": below} if format_of(layer) == "qcow2" else node
    return "json:" + json.dumps(below)
