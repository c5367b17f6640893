"""Where images may come from."""

import platform
import re
from dataclasses import dataclass

from poollet.base.errors import Fatal
from poollet.base.options import StateOptions, Subnet, option

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


@dataclass(frozen=True, kw_only=True)
class ImageOptions(StateOptions):
    """The options that limit the sources of images."""

    insecure_registry: tuple[str, ...] = option(
        (), "Disks", "A registry that is reached by plain HTTP.", metavar="HOST:PORT"
    )
    image_sources: tuple[str, ...] = option(
        (),
        "Disks",
        "The only hosts that images may come from, such as *.example.org. Without it, any.",
        metavar="HOST",
    )
    image_local_addresses: tuple[Subnet, ...] = option(
        (), "Disks", "Loopback or link-local addresses that an image's URL may lead to."
    )

    def __post_init__(self) -> None:
        for source in self.image_sources:
            if not re.fullmatch(r"(\*\.)?[-\w.]+|[0-9a-fA-F:]+", source):
                raise Fatal(f"--image-sources {source[:80]!r}: give only a host, like example.org")
