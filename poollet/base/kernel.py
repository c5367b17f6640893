"""Netlink. Every call on it blocks."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from poollet.base.errors import Transient


@contextlib.contextmanager
def netlink(doing: str) -> Iterator[Any]:
    import pyroute2  # large, and only some network plug-ins need it

    try:
        with pyroute2.IPRoute() as kernel:
            yield kernel
    except pyroute2.NetlinkError as error:
        raise Transient(f"the kernel refuses to {doing}: {os.strerror(error.code)}") from None
