"""Has a server accept the client certificates that the API server accepts."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator

from poollet.api.core import CLIENT_AUTHORITIES, ConfigMap
from poollet.base.tasks import background
from poollet.kube.client import Kube
from poollet.kube.errors import ApiError, Denied
from poollet.serving.tls import ServingTls

# In seconds.
_FOR_THE_FIRST_LOOK = 5.0
_LOOK_WHILE_AWAY = 2.0
_LOOK_WHILE_DENIED = 60.0
_LOOK_EVERY = 3600.0


async def published_authorities(kube: Kube) -> str:
    """As PEM. The authority of the server's own certificate may be another, even a public one."""
    published = await kube.get(ConfigMap, CLIENT_AUTHORITIES)
    return published.data.get("client-ca-file", "") if published else ""


@contextlib.asynccontextmanager
async def following_the_cluster(kube: Kube, tls: ServingTls) -> AsyncIterator[None]:
    """For a server that was given no authorities of its own."""

    async def look() -> float:
        """Gives the time until the next look."""
        try:
            async with asyncio.timeout(_FOR_THE_FIRST_LOOK):
                tls.trust(await published_authorities(kube))
        except (Denied, ValueError, ssl.SSLError):  # `poollet doctor` tells
            return _LOOK_WHILE_DENIED
        except (ApiError, TimeoutError):
            return _LOOK_WHILE_AWAY
        return _LOOK_EVERY

    async def keep_looking(delay: float) -> None:
        while True:
            await asyncio.sleep(delay)
            delay = await look()

    jobs = [] if tls.client_authorities else [keep_looking(await look())]
    async with background(*jobs):
        yield
