"""Keeps etcd's data and its program in step. etcd upgrades one minor version at a time."""

import os
import re
import shutil
from pathlib import Path

import structlog

from poollet.base.errors import Fatal
from poollet.base.files import draft_dir, write_file
from poollet.base.programs import output_of
from poollet.base.tasks import in_thread

log = structlog.get_logger()

Version = tuple[int, ...]
_FOR_MEMBERS = (3, 5, 13)


def parse_version(text: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


async def version_of(program: Path) -> Version:
    return parse_version((await output_of(program, "--version")).decode())


def require_fit_for_members(version: Version) -> None:
    if version < _FOR_MEMBERS:
        raise Fatal(
            f"this host runs etcd {_spelled(version)}, and members need {_spelled(_FOR_MEMBERS)} "
            "or later: put that on PATH, or let apt reach Debian, and restart poollet"
        )


async def prepare_data(folder: Path, program: Version) -> None:
    """Before a newer etcd first opens the data, which it changes for good, a copy is kept."""
    await in_thread(_prepare_data, folder, program[:2])


def _prepare_data(folder: Path, minor: Version) -> None:
    data = folder / "etcd"
    note = folder / "etcd-version"
    last = parse_version(note.read_text()) if note.exists() else None
    if last == minor:
        return
    if last and data.exists() and not 0 < minor[1] - last[1] < 2:
        raise Fatal(
            f"etcd {_spelled(last)} wrote {data}, and etcd {_spelled(minor)} can't open that: "
            f"put etcd {_spelled(last)} or the next minor version on PATH"
        )
    copy = folder / f"etcd-before-{_spelled(minor)}"
    if data.exists() and not copy.exists():
        with draft_dir(folder) as draft:
            shutil.copytree(data, draft / data.name)
            os.sync()
            (draft / data.name).rename(copy)
        log.info("kept a copy of etcd's data", folder=str(copy))
    note_version(folder, minor)


def note_version(folder: Path, version: Version) -> None:
    write_file(folder / "etcd-version", _spelled(version[:2]).encode())


def _spelled(version: Version) -> str:
    return ".".join(map(str, version))
