import pytest

from tests.host.image import root_with_poollet
from tests.lab.base import ROOT
from tests.lab.images import download_then_leave_the_network


@pytest.fixture(scope="session", autouse=True)
def _private_network(debian_root):
    download_then_leave_the_network()


@pytest.fixture(scope="session")
def debian_root():
    (wheel,) = ROOT.glob(".tools/wheel/*.whl")
    return root_with_poollet(wheel)
