import contextlib

import pytest

from tests.lab.base import eventually
from tests.lab.cluster import Refusal
from tests.lab.ironcore import BIN, TINY, IronCore


@pytest.fixture(scope="package", autouse=True)
def _needs_the_peers():
    if not BIN:
        pytest.skip("IRONCORE_BIN does not name a folder with IronCore's programs")


@pytest.fixture(scope="package")
def cluster(lab_folder, _needs_the_peers):
    with IronCore(lab_folder / "ironcore").started() as cluster:

        def has_class():
            with contextlib.suppress(Refusal):  # its admission is not ready at once
                return cluster.api.put("MachineClass", "tiny", capabilities=TINY)

        eventually(has_class)
        yield cluster


@pytest.fixture
def daemons():
    """Launches a daemon for the length of the test."""
    launched = []
    yield lambda daemon: launched.append(daemon) or daemon.launch()
    for daemon in launched:
        daemon.kill()
        print(daemon.log[-3000:])
