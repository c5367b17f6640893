"""The tutorial with the tiny guest, which has no SSH server. `./dev guest-test` logs in."""

import re

import pytest

from poollet.standalone.tiny_guest import GREETING
from tests.lab.images import uefi_disk
from tests.lab.tutorial import follow_tutorial

# In the place of a login, it waits until the guest has booted once more.
AWAIT_BOOT = f"""
echo >>logins
until [ $(poollet logs web | grep -c '{GREETING}') -ge $(wc -l <logins) ]; do sleep 1; done
"""


@pytest.mark.slow
def test_the_tutorials_commands_give_a_guest_resize_it_and_remove_it(folder, virt):
    said = follow_tutorial(folder, virt, uefi_disk(folder), ssh=AWAIT_BOOT)
    assert "Log in with: poollet ssh web" in said
    assert re.search(r"web +Running .* 1cpu-2gi", said)
    assert virt.connection.listAllDomains() == []
