"""`python -m poollet.controlplane.conda PREFIX PACKAGE…` installs packages from conda-forge."""

import asyncio
import os
import sys
from pathlib import Path

import rattler

from poollet.base.files import draft_dir, remove_dir


async def install(prefix: Path, packages: list[str]) -> None:
    remove_dir(prefix)
    with draft_dir(prefix.parent) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)
    os.sync()
    (prefix / "complete").touch()


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
