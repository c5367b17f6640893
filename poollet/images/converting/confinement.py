"""Runs a program on a stranger's file: without privileges, and under limits. It blocks."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

from poollet.base.errors import Lasting, Transient
from poollet.images.converting.formats import BadImage
from poollet.images.fetching.saving import MAX_FILE

_NOBODY = 65534
_MEMORY = 1152 << 20  # `zstd --long=30` needs a GiB for its window alone
_LIMITS = (f"--data={_MEMORY}", "--cpu=7200", f"--fsize={MAX_FILE}", "--core=0")


@contextlib.contextmanager
def confined(
    command: Sequence[str],
    stdin: int = subprocess.DEVNULL,
    pass_fds: Sequence[int] = (),
    harmless: int = 0,
) -> Iterator[subprocess.Popen[bytes]]:
    """The program can open none of our files but those that it is handed.

    It must have ended when the body does. A failure is raised with what it said, unless its status
    is the `harmless` one.
    """
    program = shutil.which(command[0])
    if not program:
        raise Transient(f"{command[0]} is not installed on the host")
    with tempfile.TemporaryFile() as errors:
        with _start(["prlimit", *_LIMITS, program, *command[1:]], stdin, errors, pass_fds) as child:
            try:
                yield child
                child.wait()
            finally:
                child.kill()
        if child.returncode not in (0, harmless):
            errors.seek(0)
            output = errors.read(500).decode(errors="replace").strip().partition("\n")[0]
            output = output.rpartition("': ")[2]
            raise BadImage(f"{command[0]} can't read it: {output or 'it has passed a limit'}")


def _start(
    command: Sequence[str], stdin: int, errors: IO[bytes], pass_fds: Sequence[int]
) -> subprocess.Popen[bytes]:
    is_root = os.geteuid() == 0
    try:
        return subprocess.Popen(
            command,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=errors,
            pass_fds=pass_fds,
            cwd="/",
            env={"PATH": os.defpath},
            user=_NOBODY if is_root else None,
            group=_NOBODY if is_root else None,
            extra_groups=[] if is_root else None,
        )
    except PermissionError:
        raise Lasting(
            "poollet may not drop its privileges to unpack it: "
            "give it CAP_SETUID, CAP_SETGID and CAP_KILL, as its systemd unit does"
        ) from None
