"""poollet.dev: the names that images have in the whole cluster."""

import hashlib
import re
from typing import Annotated

from iri.images import DIGEST
from poollet.api.fleets import API_VERSION
from poollet.api.meta import Key, Object, Part, schema

IMAGES_PATH = "/apis/poollet.dev/images/"  # what a pool serves; an imported name follows
_Name = Annotated[str, schema(pattern="^[a-z0-9][-_./:a-zA-Z0-9]*$", maxLength=512)]


class ImageSpec(Part):
    """An imported image."""

    name: _Name
    """What Machines call it, with its tag."""
    architecture: Annotated[str, schema(maxLength=32)]
    """That of the hosts that it is for, such as `x86_64`."""
    digest: Annotated[str, schema(pattern=f"^{DIGEST}$")]
    """Of its files. A host takes from another only what has this digest."""


class MachineImage(Object, kw_only=True):
    """An image that any host gets from one that has it. `poollet image import` makes it."""

    API_VERSION = API_VERSION
    PLURAL = "machineimages"
    NAMESPACED = False

    spec: ImageSpec
    """Its name and content."""


class AliasSpec(Part):
    """Where a publisher has an image. {arch} is x86_64 or aarch64, and {debarch} amd64 or arm64."""

    name: _Name
    """What `poollet launch` calls it, such as `debian/13`. It replaces a built-in one."""
    checksums: Annotated[str, schema(pattern="^https?://[!-~]+$", maxLength=2048)]
    """The URL of a checksum list, of a folder that has one, or of a CoreOS stream."""
    file: Annotated[str, schema(minLength=1, maxLength=255)]
    """The image's name there. With a `*` in it, the highest version is meant."""


class ImageAlias(Object, kw_only=True):
    """A short name for the newest image in a publisher's checksum list."""

    API_VERSION = API_VERSION
    PLURAL = "imagealiases"
    NAMESPACED = False

    spec: AliasSpec
    """Its name, and what that stands for."""


def image_key(name: str, architecture: str) -> Key:
    """An object's name can't hold all that an image's can."""
    digest = hashlib.sha256(f"{name} {architecture}".encode()).hexdigest()[:12]
    return Key("", f"{re.sub('[^a-z0-9]+', '-', name.lower())[:40].rstrip('-')}-{digest}")
