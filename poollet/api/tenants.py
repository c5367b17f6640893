"""A tenant: a namespace whose Machines get only what the operator has shared with it."""

import contextlib
import ipaddress

from poollet.api.core import Namespace
from poollet.base.options import Subnet

TENANT = "poollet.dev/tenant"  # a label of the namespace
# Its annotations, which no tenant can write. Both are lists, parted by spaces.
SHARED_IMAGES = "poollet.dev/shared-images"
TENANTS_SUBNETS = "poollet.dev/subnets"


def is_tenant(namespace: Namespace) -> bool:
    return TENANT in namespace.metadata.labels


def shared_images(namespace: Namespace) -> list[str]:
    return namespace.metadata.annotations.get(SHARED_IMAGES, "").split()


def own_subnets(namespace: Namespace) -> list[Subnet]:
    """The ranges that its bridges may use."""
    found = []
    for text in namespace.metadata.annotations.get(TENANTS_SUBNETS, "").replace(",", " ").split():
        with contextlib.suppress(ValueError):
            found.append(ipaddress.ip_network(text, strict=False))
    return found
