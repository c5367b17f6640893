"""Keeps tables of nftables as they should be, with as few commits as can be.

Any commit on the host can fail an `ebtables` that libvirt runs at that moment.
"""

import contextlib
import re

from poollet.base.errors import Transient
from poollet.base.programs import output_of


class Tables:
    """Those that one set of rules defines."""

    def __init__(self) -> None:
        self._rules = ""
        self._listing = b""

    async def load(self, rules: str, *, check: bool = True) -> None:
        """With `check`, also if only another program has changed the tables."""
        if rules == self._rules:
            with contextlib.suppress(Transient):  # a table is gone
                if not check or await _listing_of(rules) == self._listing:
                    return
        self._rules = ""
        await output_of("nft", "-f", "-", given=rules.encode())
        self._listing = await _listing_of(rules)
        self._rules = rules


async def _listing_of(rules: str) -> bytes:
    tables = sorted(set(re.findall(r"^table \w+ [\w-]+", rules, re.MULTILINE)))
    return b"".join([await output_of("nft", "-s", "list", *each.split()) for each in tables])
