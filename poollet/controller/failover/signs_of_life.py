"""Whether a silent host, or one of its guests, still answers on the network."""

import asyncio
import ipaddress
import itertools
from collections.abc import Iterable

from poollet.base.options import Endpoint

_WAIT = 2.0  # seconds


async def first_to_answer(endpoints: Iterable[Endpoint]) -> Endpoint | None:
    """Nothing is sent but the opening of a connection."""
    distinct = list(dict.fromkeys(endpoints))
    answers = await asyncio.gather(*map(_answers, distinct))
    return next(itertools.compress(distinct, answers), None)


async def _answers(endpoint: Endpoint) -> bool:
    try:
        address = ipaddress.ip_address(endpoint.host)
    except ValueError:  # a name may mean another computer here
        return False
    if address.is_link_local:
        return False
    try:
        async with asyncio.timeout(_WAIT):
            _, writer = await asyncio.open_connection(*endpoint)
    except ConnectionRefusedError:
        return not address.is_loopback  # only a kernel that runs refuses
    except (OSError, TimeoutError):
        return False
    writer.close()
    return True
