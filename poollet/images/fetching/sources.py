"""Where this host may fetch images from."""

import fnmatch
import ipaddress
from urllib.parse import urlsplit

from iri.images import ImageName, Url, is_imported
from poollet.base.errors import Lasting
from poollet.images.options import ImageOptions


def require_allowed_host(host: str, options: ImageOptions) -> None:
    allowed = options.image_sources
    if allowed and not any(fnmatch.fnmatch(host.lower(), each.lower()) for each in allowed):
        raise Lasting(f"{host} is not among this host's --image-sources")


def require_allowed_source(name: ImageName, options: ImageOptions) -> None:
    """It holds for an image that is cached too. An imported one is the operator's own."""
    if not is_imported(name):
        address = name.address if isinstance(name, Url) else f"//{name.registry}"
        require_allowed_host(urlsplit(address).hostname or "", options)


def require_allowed_address(text: str, options: ImageOptions) -> None:
    """A tenant's URL must not reach the host's own loopback, nor a cloud's metadata service."""
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address
    is_local = address.is_loopback or address.is_link_local or address.is_unspecified
    if is_local and not any(address in each for each in options.image_local_addresses):
        raise Lasting(
            f"it leads to {address}, a loopback or link-local address: "
            "the host's operator allows those by --image-local-addresses"
        )
