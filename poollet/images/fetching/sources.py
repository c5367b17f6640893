"""Where this host may fetch images from."""

import fnmatch
import ipaddress
from urllib.parse import urlsplit

from iri.images import ImageName, Url, is_imported
from poollet.base.addresses import Address, is_private, own_interfaces
from poollet.base.errors import Lasting
from poollet.images.options import ImageOptions

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def how_to_share(tenant: str) -> str:
    return f"the operator shares it by `poollet tenant create {tenant} --share IMAGE`"


def require_allowed_host(host: str, options: ImageOptions) -> None:
    allowed = options.image_sources
    if allowed and not any(fnmatch.fnmatch(host.lower(), each.lower()) for each in allowed):
        raise Lasting(f"{host} is not among this host's --image-sources")


def require_allowed_source(name: ImageName, options: ImageOptions, tenant: str = "") -> None:
    """It holds for an image that is cached too. An imported one is the operator's own."""
    if not is_imported(name):
        address = name.address if isinstance(name, Url) else f"//{name.registry}"
        require_allowed_host(urlsplit(address).hostname or "", options)
    elif tenant:
        raise Lasting(f"an imported image is not for tenants, unless {how_to_share(tenant)}")


def require_allowed_address(text: str, options: ImageOptions) -> None:
    """A URL must not reach the host's own loopback, nor a cloud's metadata service."""
    address = _where_it_leads(text)
    if _is_local(address) and not any(address in each for each in options.image_local_addresses):
        raise Lasting(
            f"it leads to {address}, a loopback or link-local address: "
            "the host's operator allows those by --image-local-addresses"
        )


def require_public_address(text: str, tenant: str) -> None:
    """The host's own subnets are private too, whatever their addresses are."""
    address = _where_it_leads(text)
    is_near = any(address in each.network for each in own_interfaces())
    if _is_local(address) or is_private(address) or is_near:
        raise Lasting(
            f"it leads to a private address, which is not for tenants unless {how_to_share(tenant)}"
        )


def _where_it_leads(text: str) -> Address:
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_local(address: Address) -> bool:
    return address.is_loopback or address.is_link_local or address.is_unspecified
