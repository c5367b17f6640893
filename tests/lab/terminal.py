"""A command at a terminal, with someone typing."""

import contextlib
import fcntl
import os
import pty
import select
import struct
import subprocess
import termios

from tests.lab.base import eventually, unique


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor, self.process, self.shown = descriptor, process, ""

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def shows(self, text, timeout=0.5):
        with contextlib.suppress(OSError):
            while text not in self.shown and select.select([self.descriptor], [], [], timeout)[0]:
                self.shown += os.read(self.descriptor, 4096).decode(errors="replace")
        if text not in self.shown and self.process.poll() is not None:
            raise RuntimeError(f"it ended without {text!r}: {self.shown}")
        return text in self.shown

    def ask_the_guest(self):
        """Again and again, as QEMU drops output until it has noticed the reader."""
        eventually(lambda: self.type("echo answer-$((6 * 7))\r") or self.shows("answer-42"))

    def run(self, command, timeout=120):
        """At a guest's shell. Gives what the command printed."""
        mark = unique("mark")
        self.type(f'echo {mark}"-"a; {command}; echo {mark}"-"z\r')
        eventually(lambda: self.shows(f"{mark}-z"), timeout)
        printed = self.shown.partition(f"{mark}-a")[2].partition(f"{mark}-z")[0]
        return printed.replace("\r", "").strip()

    def leave(self):
        self.type("\x1d")
        return self.process.wait(30)


@contextlib.contextmanager
def terminal(*command):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with subprocess.Popen(
        [*map(str, command)], stdin=theirs, stdout=theirs, stderr=theirs
    ) as started:
        os.close(theirs)
        try:
            yield Terminal(ours, started)
        finally:
            started.kill()
            os.close(ours)
