"""The last release, as installed from git history."""

import subprocess
from pathlib import Path

RELEASED = Path(__file__).parents[2] / ".tools/release/bin"
RELEASED_POOLLET = str(RELEASED / "poollet")


def run(program, *arguments):
    """Away from the checkout, whose packages would hide the release's."""
    command = [str(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd="/")
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout
