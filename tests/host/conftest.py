import pytest

from tests.host.image import root_with_poollet
from tests.lab.base import ROOT
from tests.lab.debian import cloud_guest
from tests.lab.images import download_then_leave_the_network


@pytest.fixture(scope="session", autouse=True)
def _private_network(debian_root):
    cloud_guest()
    download_then_leave_the_network()


@pytest.fixture(scope="session")
def debian_root():
    (package,) = ROOT.glob("dist/debian-13/*.deb")
    return root_with_poollet(package)
