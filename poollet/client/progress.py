"""Tells the user how things go, on standard error."""

import os
import sys

from poollet.logs import printable

_ERASE_LINE = "\r\x1b[K"


class ProgressOutput:
    """Prints notices, and one line of progress that is updated in place."""

    def __init__(self) -> None:
        self._last: dict[str, str] = {}
        self._is_line_open = False

    def print(self, text: str) -> None:
        self.clear()
        print(printable(text), file=sys.stderr)

    def update(self, subject: str, state: str) -> None:
        """At a terminal it takes the place of the last. Elsewhere each change is a line."""
        if self._last.get(subject) == state:
            return
        self._last[subject] = state
        line = printable(f"{subject}: {state}")
        if not sys.stderr.isatty():
            print(line, file=sys.stderr)
            return
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        print(_ERASE_LINE + line[: width - 1], end="", file=sys.stderr, flush=True)
        self._is_line_open = True

    def clear(self) -> None:
        if self._is_line_open:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
        self._is_line_open = False


class NoProgress(ProgressOutput):
    """Prints only the notices."""

    def update(self, subject: str, state: str) -> None:
        pass
