"""The tutorial with the tiny guest, which has no SSH server. `./dev guest-test` logs in."""

from poollet.standalone.tiny_guest import GREETING
from tests.lab.images import uefi_disk
from tests.lab.tutorial import follow_tutorial

# A guest that refuses the connection has booted, and has its address.
KNOCK = """(: </dev/tcp/10.79.0.10/22) 2>&1 | grep -q refused && poollet logs web"""


def test_the_tutorials_commands_give_a_guest_with_its_address_and_remove_it(folder, virt):
    said = follow_tutorial(folder, virt, uefi_disk(folder), ssh=KNOCK)
    assert "machine.compute.ironcore.dev/web condition met" in said
    assert GREETING in said
    assert virt.connection.listAllDomains() == []
