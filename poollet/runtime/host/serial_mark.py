"""Finds a text in what a guest has written to its serial port since its start. Every call blocks.

The log goes on over starts and is rotated, so a mark tells where this start began.
"""

import contextlib
import os
from pathlib import Path

import msgspec

from poollet.base.files import write_file
from poollet.runtime.host.boot_log import rotated


class _Mark(msgspec.Struct):
    """Field names are the stored format."""

    inode: int = 0  # of the log's file, which keeps it when it is rotated
    offset: int = 0
    found: str = ""  # a text that was there, and may have been rotated away since


def mark_start(mark_file: Path, log: Path) -> None:
    """To be called while the guest is off."""
    mark = _Mark()
    if log.exists():
        facts = log.stat()
        mark = _Mark(facts.st_ino, facts.st_size)
    write_file(mark_file, msgspec.json.encode(mark))


def was_written(text: str, mark_file: Path, log: Path) -> bool:
    mark = _Mark()
    if mark_file.exists():
        mark = msgspec.json.decode(mark_file.read_bytes(), type=_Mark)
    if mark.found == text:
        return True
    if text.encode() not in _output_since(mark, log):
        return False
    mark.found = text
    write_file(mark_file, msgspec.json.encode(mark))
    return True


def _output_since(mark: _Mark, log: Path) -> bytes:
    """virtlogd keeps a few MiB at most."""
    output = b""
    for path in [*rotated(log), log]:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            if os.fstat(file.fileno()).st_ino == mark.inode:
                output = b""
                file.seek(mark.offset)
            output += file.read()
    return output
