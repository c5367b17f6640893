"""Runs a program on a stranger's file: without privileges, and under limits. It blocks."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence

from poollet.base.errors import Lasting, Transient
from poollet.images.converting.formats import BadImage
from poollet.images.fetching.saving import MAX_FILE

# Not by Popen's own options, which make it fork: gRPC's handlers may then crash the child.
_AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
_MEMORY = 1152 << 20  # `zstd --long=30` needs a GiB for its window alone
_LIMITS = (f"--data={_MEMORY}", "--cpu=7200", f"--fsize={MAX_FILE}", "--core=0")


@contextlib.contextmanager
def confined(
    command: Sequence[str],
    stdin: int = subprocess.DEVNULL,
    pass_fds: Sequence[int] = (),
    harmless: int = 0,
    is_trusted: bool = False,
) -> Iterator[subprocess.Popen[bytes]]:
    """The program can open none of our files but those that it is handed.

    It must have ended when the body does. A failure is raised with what it said, unless its status
    is the `harmless` one. For the operator's own files, `is_trusted` lifts all limits.
    """
    program = shutil.which(command[0])
    if not program:
        raise Transient(f"{command[0]} is not installed on the host")
    with tempfile.TemporaryFile() as errors:
        words = [program, *command[1:]]
        if not is_trusted:
            words = ["prlimit", *_LIMITS, *(_AS_NOBODY if os.geteuid() == 0 else ()), *words]
        with subprocess.Popen(
            words,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=errors,
            pass_fds=pass_fds,
            cwd="/",
            env={"PATH": os.defpath},
        ) as child:
            try:
                yield child
                child.wait()
            finally:
                child.kill()
        if child.returncode not in (0, harmless):
            errors.seek(0)
            output = errors.read(500).decode(errors="replace").strip().partition("\n")[0]
            if output.startswith("setpriv: set"):
                raise Lasting(
                    "poollet may not drop its privileges to unpack it: "
                    "give it CAP_SETUID, CAP_SETGID and CAP_KILL, as its systemd unit does"
                )
            output = output.rpartition("': ")[2]
            raise BadImage(f"{command[0]} can't read it: {output or 'it has passed a limit'}")
