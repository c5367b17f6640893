import pytest

from tests.lab.base import free_ports, scratch_folder
from tests.lab.browser import chromium
from tests.lab.keepers import backup_target
from tests.lab.standalone import Standalone


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def alone(shared_virt):
    """It also serves the console to a team."""
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with (
        scratch_folder() as folder,
        Standalone(folder, shared_virt, standalone_ui_address=address).started() as host,
    ):
        host.console = f"https://{address}"
        host.import_tiny_guest("tiny")
        (folder / "share").mkdir()
        backup_target(host.api, "shelf", folder / "share")
        yield host
