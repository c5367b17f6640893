"""Downloads an image from a web server. It blocks: use it from a thread."""

import hashlib
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

import requests
import urllib3

from iri.images import Url
from poollet.base.errors import Lasting, Transient
from poollet.images.cancellation import Cancellation
from poollet.images.converting.formats import BadImage
from poollet.images.fetching.https import new_session
from poollet.images.fetching.registry import explain
from poollet.images.fetching.saving import CHUNK, Progress, save
from poollet.images.fetching.sources import (
    require_allowed_address,
    require_allowed_host,
    require_public_address,
)
from poollet.images.options import ImageOptions

_MOST_REDIRECTS = 50  # as curl
_HEADERS = {"User-Agent": "poollet", "Accept": "*/*"}
_NO_ADDRESS = "it leads to what is no HTTP or HTTPS address"
_TIMEOUT = (10, 60)


def download_url(
    url: Url,
    path: Path,
    options: ImageOptions,
    progress: Progress,
    cancellation: Cancellation,
    tenant: str = "",
) -> str:
    """Gives a digest of the file."""
    # No manifest and no import starts like this, so a web server can't pose as another image.
    digest = hashlib.sha256(b"\0url\0")
    checksum = hashlib.new(url.algorithm) if url.checksum else None

    def chunks(response: requests.Response, size: int) -> Iterator[bytes]:
        done = 0
        # As the server has it, since a checksum is of that.
        for chunk in response.raw.stream(CHUNK, decode_content=False):
            digest.update(chunk)
            if checksum:
                checksum.update(chunk)
            done += len(chunk)
            progress("download", done, size)
            yield chunk

    def check_peer(address: str) -> None:
        if tenant:
            require_public_address(address, tenant)
        require_allowed_address(address, options)

    with new_session(cancellation, check_peer) as session, _open(url, session, options) as response:
        size = response.raw.length_remaining or 0
        try:
            save(chunks(response, size), path, size)
        except urllib3.exceptions.HTTPError:
            cancellation.check()
            raise Transient("the download was cut") from None
    cancellation.check()  # a download without a length ends quietly when it is cut
    if checksum and checksum.hexdigest() != url.checksum:
        raise BadImage(f"its {url.algorithm} is {checksum.hexdigest()}, and not the one given")
    return f"sha256:{digest.hexdigest()}"


def _open(url: Url, session: requests.Session, options: ImageOptions) -> requests.Response:
    address = url.address
    for _ in range(1 + _MOST_REDIRECTS):
        response = _get(address, session, options)
        if response.status_code in (200, 203):
            return response
        response.close()
        if response.status_code // 100 != 3 or "Location" not in response.headers:
            kind = Lasting if 400 <= response.status_code < 429 else Transient
            raise kind(f"the server answers with HTTP {response.status_code}")
        was_secure = urlsplit(address).scheme == "https"
        # Servers put spaces and raw UTF-8 there. Python has read the header as Latin-1.
        place = quote(response.headers["Location"], string.punctuation, encoding="latin-1")
        try:
            address = urljoin(address, place)
        except ValueError:
            raise Lasting(_NO_ADDRESS) from None
        if was_secure and urlsplit(address).scheme != "https" and not url.checksum:
            raise Lasting("the server redirects to a place without TLS: give a checksum")
    raise Lasting("the server redirects too often")


def _get(address: str, session: requests.Session, options: ImageOptions) -> requests.Response:
    """One request. It follows no redirect, and shows no login of the host's."""
    try:
        request = requests.Request("GET", address, _HEADERS).prepare()
        host = urlsplit(str(request.url)).hostname or ""
        adapter = session.get_adapter(str(request.url))
    except ValueError:
        raise Lasting(_NO_ADDRESS) from None
    require_allowed_host(host, options)
    settings: Any = session.merge_environment_settings(request.url, {}, True, None, None)
    try:
        return adapter.send(request, timeout=_TIMEOUT, **settings)
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise Transient(explain(error, host)) from None
