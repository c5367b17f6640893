"""From an alias to the URL and the checksum of today's image."""

import contextlib
import http.client
import urllib.request
from urllib.parse import quote, urljoin

from iri.images import Url, is_imported, parse_image
from poollet.api.compute import MachinePool
from poollet.api.images import AliasSpec, ImageAlias
from poollet.base.errors import Fatal, describe
from poollet.base.files import as_text
from poollet.base.tasks import in_thread
from poollet.base.text import nearest
from poollet.client.images import catalogue
from poollet.client.session import Session
from poollet.kube.errors import Denied, NotServed

_LARGEST_LIST = 16 << 20
_TIMEOUT = 30  # seconds


async def aliases_in(session: Session) -> dict[str, AliasSpec]:
    own: list[ImageAlias] = []
    with contextlib.suppress(Denied, NotServed):
        own, _ = await session.kube.list(ImageAlias)
    return {each.name: each for each in (*catalogue.BUILT_IN, *(alias.spec for alias in own))}


async def resolved(session: Session, image: str, pool_name: str) -> str:
    """What is no alias stays as it is. An imported image goes before an alias of its name."""
    if not is_imported(name := parse_image(image)):
        return image
    aliases = await aliases_in(session)
    publishers = {each.partition("/")[0] for each in aliases if "/" in each}
    if image not in aliases and image.partition("/")[0] not in publishers:
        return image
    pools, _ = await session.kube.list(MachinePool)
    if any(str(name) in each.imported_images for each in pools):
        return image
    if image not in aliases:
        if "/" not in image:  # it may have been imported just now
            return image
        hint = nearest(image, aliases)
        raise Fatal(f"{image} is no imported image, nor in `poollet image aliases`{hint}")
    meant = [each for each in pools if pool_name in ("", each.name)]
    architectures = {each.architecture for each in meant if each.architecture}
    if len(architectures) > 1:
        raise Fatal(f"the pools are {' and '.join(sorted(architectures))}, so give --pool")
    session.progress.update(image, "asking its publisher")
    return await in_thread(url_of, aliases[image], min(architectures, default="x86_64"))


def url_of(alias: AliasSpec, architecture: str) -> str:
    """It blocks."""
    place = catalogue.filled_in(alias.checksums, architecture)
    pattern = catalogue.filled_in(alias.file, architecture)
    try:
        if place.endswith("/"):
            names = catalogue.links_in(_fetch(place))
            file = catalogue.newest(names, pattern)
            if not (file and (list_name := catalogue.list_for(file, names))):
                raise ValueError(f"it has no {pattern} with a checksum")
            listed = catalogue.checksums_in(_fetch(place := place + quote(list_name)))
            checksums = {name.rpartition("/")[2] or file: each for name, each in listed.items()}
            pattern = file
        else:
            checksums = catalogue.checksums_in(_fetch(place))
        if not (file := catalogue.newest(checksums, pattern)):
            raise ValueError(f"it does not list {pattern}")
    except (OSError, ValueError, RecursionError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", None) or describe(error)
        raise Fatal(f"image {alias.name}: {place} can't be used: {cause}") from None
    address = urljoin(place, file if "://" in file else quote(file))
    checksum = checksums[file].lower()
    return str(Url(address, f"sha{len(checksum) * 4}", checksum))


def _fetch(url: str) -> str:
    request = urllib.request.Request(url, headers={"User-Agent": "poollet"})
    with urllib.request.urlopen(request, timeout=_TIMEOUT) as reply:
        if url.startswith("https:") and not reply.url.startswith("https:"):
            raise ValueError("it redirects to a place without TLS")
        data = reply.read(_LARGEST_LIST)
        if reply.read(1) or reply.length:
            raise ValueError("it is cut short, or over 16 MiB")
    return as_text(data)
