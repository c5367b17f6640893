"""The manual with the tiny guest, which has no SSH server. `./dev guest-test` logs in."""

import re

import pytest

from tests.lab.images import uefi_disk
from tests.lab.manual import Block, blocks, follow_manual

# In the place of a login, it asks the guest's web server, by the tunnel that ssh would take.
ASK_GUEST = r"""
tunnel=$(echo "${1#-oProxyCommand=}" | sed 's/ 22\b/ 80/')
mkfifo request && exec 3<>request && rm request
printf 'GET / HTTP/1.0\r\n\r\n' >&3
sh -c "$tunnel" <&3 | grep -a '200 OK'
"""
MAIN_PATH = (
    "2. Start it",
    "3. Launch a VM, and log in",
    "5. See what it is made of",
    "Joining a host",
    "Migration, maintenance and lost hosts",
    "Backups",
    "The trash",
    "After a fire",
)


@pytest.mark.timeout(900)
def test_the_main_path_works_on_two_hosts(folder):
    chosen = [each for each in blocks() if each.heading in MAIN_PATH]
    assert {each.heading for each in chosen} == set(MAIN_PATH)
    said = follow_manual(folder, uefi_disk(folder), chosen, ASK_GUEST)
    assert said["2. Start it"].endswith("Next: poollet launch debian/13 web\n")
    assert re.search(r"host-1 +Ready.*\nhost-2 +Ready", said["Joining a host"])
    assert "web has moved to pool host-2" in said["Migration, maintenance and lost hosts"]
    assert re.search(r"default +web +host-2", said["The trash"])
    assert "200 OK" in said["After a fire"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_member_joins_right_after_init(folder):
    (start,) = (each for each in blocks() if each.heading == "2. Start it")
    joining = "poollet token create --control-plane | ssh host-2 sh\npoollet control-plane status\n"
    said = follow_manual(folder, uefi_disk(folder), [start, Block("failover", "Members", joining)])
    assert re.search(r"host-2 +192.0.2.12 +standby +\S+ +healthy", said["Members"])
