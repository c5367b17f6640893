"""Our tables are mended, and otherwise left alone."""

from poollet.base.nftables import Tables
from tests.lab.base import sh

RULES = """
table inet kept; delete table inet kept
table inet kept { chain idle { tcp dport 9 accept; }; }
"""


async def test_tables_are_loaded_again_only_if_they_differ():
    def listed():  # each load gives the table a new handle
        return sh("nft", "--handle", "list table inet kept")

    tables = Tables()
    await tables.load(RULES)
    first = listed()
    await tables.load(RULES)
    assert listed() == first
    for change in ("flush table inet kept", "delete table inet kept"):
        sh("nft", change)
        await tables.load(RULES)
        assert "dport 9" in listed()
    sh("nft", "delete table inet kept")
