"""Tables for people, JSON for scripts."""

import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated

import typer

from poollet.base.errors import Fatal


class Format(StrEnum):
    """The values of --output."""

    table = "table"
    json = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="A table, or JSON for scripts.")]


Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def confirm(question: str, *, yes: bool) -> None:
    """Comes before what destroys data."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise Fatal(f"{question} There is no terminal to ask at, so give --yes")
    if not typer.confirm(question, err=True):
        raise Fatal("nothing was changed")


def print_json(value: object) -> None:
    import msgspec

    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line for each row, however narrow the terminal, so that grep and awk work."""
    from poollet.logs import printable

    lines = [list(headings), *([printable(str(cell)) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("   ".join(map(str.ljust, line, widths)).rstrip())


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"
