"""Asks this host's agent for the cluster's imported images. It blocks: use it from a thread."""

import contextlib
import http.client
import socket
from collections.abc import Iterator
from errno import ECONNREFUSED, ENOENT
from urllib.parse import urlencode

from iri.images import ImageName
from poollet.base.errors import Lasting, Transient, describe
from poollet.base.options import StateOptions

FACTS_HEADER = "Poollet-Image"
NOT_IMPORTED = (
    "it names no registry, and was not added by `poollet image import`. "
    "For an alias, `poollet launch ALIAS --dry-run` prints the URL"
)
_FOR_A_DIGEST = 5  # seconds
_FOR_A_CHUNK = 120


def digest_in_cluster(options: StateOptions, name: ImageName) -> str:
    """Empty if the cluster has no such image, or this host has no agent."""
    with contextlib.suppress(Lasting), _get(options, "digest", name, _FOR_A_DIGEST) as reply:
        return reply.read().decode()
    return ""


def from_another_host(
    options: StateOptions, name: ImageName
) -> contextlib.AbstractContextManager[http.client.HTTPResponse]:
    """Its header `FACTS_HEADER` has the digest that the API knows."""
    return _get(options, "content", name, _FOR_A_CHUNK)


@contextlib.contextmanager
def _get(
    options: StateOptions, what: str, name: ImageName, timeout: float
) -> Iterator[http.client.HTTPResponse]:
    with contextlib.closing(http.client.HTTPConnection("agent")) as agent:
        agent.sock = socket.socket(socket.AF_UNIX)
        agent.sock.settimeout(timeout)
        try:
            if agent.sock.connect_ex(str(options.admin_socket)) in (ENOENT, ECONNREFUSED):
                raise Lasting(NOT_IMPORTED)
            agent.request("GET", f"/images/{what}?{urlencode({'name': str(name)})}")
            reply = agent.getresponse()
            if reply.status == 404:
                raise Lasting(NOT_IMPORTED)
            if reply.status != 200:
                raise Transient(reply.read().decode(errors="replace"))
            yield reply
        except (ConnectionError, TimeoutError, http.client.HTTPException) as error:
            raise Transient(f"it could not be had from another host: {describe(error)}") from None
