import asyncio
import hashlib
import os

import pytest

from poollet.base.files import cache_dir
from poollet.controlplane.programs import from_conda_forge
from tests.lab.base import ROOT, sh
from tests.lab.images import download_then_leave_the_network

SCRIPT = ROOT / "examples/make-image.sh"


@pytest.fixture(scope="session", autouse=True)
def _private_network(images):
    download_then_leave_the_network()


@pytest.fixture(scope="session")
def images():
    """By the script that users run. They are kept until it changes."""
    version = hashlib.sha256(SCRIPT.read_bytes()).hexdigest()[:12]
    made = {name: cache_dir() / f"{name}-{version}.qcow2" for name in ("slurm", "kubernetes")}
    for name, image in made.items():
        if not image.exists():
            programs = asyncio.run(from_conda_forge(["micromamba"], print))
            draft = image.with_suffix(".draft")
            sh(SCRIPT, name, draft, env=os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"})
            draft.rename(image)
    return made
