"""The oldest restic that poollet takes, which is Debian 12's, and the newest."""

import asyncio
import functools
import os

from poollet.controlplane.programs import from_conda_forge

VERSIONS = "installed", "0.18.1"


@functools.cache
def path_with(version):
    if version == "installed":
        return os.environ["PATH"]
    return f"{asyncio.run(from_conda_forge([f'restic={version}'], print))}:{os.environ['PATH']}"
