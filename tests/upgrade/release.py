"""The releases, as `./dev` installs them from git history."""

import subprocess

from tests.lab.base import ROOT

FIRST, LAST = "7f3a458", "a9ab89d"


def programs_of(release):
    return ROOT / ".tools/releases" / release / "bin"


RELEASED = programs_of(LAST)
RELEASED_POOLLET = str(RELEASED / "poollet")


def run(program, *arguments):
    """Away from the checkout, whose packages would hide the release's."""
    command = [str(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd="/")
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout
