"""The part of the OCI distribution protocol that a pull needs. It blocks: use it from a thread."""

import contextlib
import hashlib
from collections.abc import Collection, Iterator
from typing import Annotated, TypeVar
from urllib.parse import urljoin, urlsplit

import msgspec
import requests
import tenacity

from iri.images import DIGEST, Reference
from poollet.base.errors import Lasting, Transient
from poollet.images.cancellation import Cancellation
from poollet.images.converting.formats import BadImage
from poollet.images.fetching.credentials import Login, config_path, login_for
from poollet.images.fetching.https import new_session, tls_failure
from poollet.images.fetching.saving import CHUNK
from poollet.images.fetching.sources import how_to_share, require_public_address
from poollet.images.options import ARCHITECTURE

T = TypeVar("T")

MAX_DOCUMENT = 4 << 20
_TIMEOUT = (10, 60)
_ACCEPT = ", ".join(
    [
        "application/vnd.oci.image.manifest.v1+json",
        "application/vnd.oci.image.index.v1+json",
        "application/vnd.docker.distribution.manifest.v2+json",
        "application/vnd.docker.distribution.manifest.list.v2+json",
    ]
)


class Platform(msgspec.Struct):
    """The architecture that an image is for."""

    architecture: str = ""


class Descriptor(msgspec.Struct, rename="camel"):
    """A reference to a blob or a manifest."""

    digest: Annotated[str, msgspec.Meta(pattern=rf"^{DIGEST}\Z")]
    size: Annotated[int, msgspec.Meta(ge=0)]
    media_type: str = ""
    platform: Platform | None = None


class Manifest(msgspec.Struct):
    """An image's manifest, or an index of them."""

    config: Descriptor | None = None
    layers: list[Descriptor] = []
    manifests: list[Descriptor] = []


class _Token(msgspec.Struct):
    token: str = ""
    access_token: str = ""


class Repository:
    """One repository of a registry."""

    def __init__(
        self,
        reference: Reference,
        insecure: Collection[str],
        cancellation: Cancellation,
        tenant: str = "",
    ) -> None:
        def check_peer(address: str) -> None:
            if tenant:
                require_public_address(address, tenant)

        self._tenant = tenant
        self.cancellation = cancellation
        self._reference = reference
        self._plain = reference.registry in insecure
        scheme = "http" if self._plain else "https"
        self._url = f"{scheme}://{reference.host}/v2/{reference.path}"
        self.session = new_session(cancellation, check_peer)
        if tenant:
            self.session.auth = lambda request: request  # or requests would look in ~/.netrc
            self.session.rebuild_auth = _without_login  # type: ignore[method-assign]
        self.session.hooks["response"].append(self._check_redirect)

    def manifest(self) -> tuple[str, Manifest]:
        """The manifest for this host's architecture, with its digest."""
        wanted = self._reference.digest
        for _ in range(3):
            body = _whole(self._get(f"manifests/{wanted or self._reference.tag}"))
            digest = "sha256:" + hashlib.sha256(body).hexdigest()
            if wanted not in ("", digest):
                raise BadImage("its manifest does not match its digest")
            manifest = decode(body, Manifest)
            if not manifest.manifests:
                return digest, manifest
            wanted = _for_this_host(manifest.manifests).digest
        raise BadImage("its indexes are nested too deeply")

    def document(self, descriptor: Descriptor) -> bytes:
        if descriptor.size > MAX_DOCUMENT:
            raise BadImage("its configuration is over 4 MiB")
        return b"".join(self.blob(descriptor))

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]:
        """Raises at its end unless it was whole and true to its digest."""
        hashed = hashlib.sha256()
        size = 0
        with self._get(f"blobs/{descriptor.digest}") as response:
            for chunk in response.iter_content(CHUNK):
                hashed.update(chunk)
                size += len(chunk)
                if size > descriptor.size:
                    break
                yield chunk
        if (size, f"sha256:{hashed.hexdigest()}") != (descriptor.size, descriptor.digest):
            raise BadImage(f"the download of {descriptor.digest[:19]} does not match its digest")

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(requests.ConnectionError),
        stop=tenacity.stop_after_attempt(3),
        wait=tenacity.wait_exponential(0.1),
        reraise=True,
    )
    def _get(self, path: str) -> requests.Response:
        def ask() -> requests.Response:
            url = f"{self._url}/{path}"
            accept = {"Accept": _ACCEPT}
            return self.session.get(url, headers=accept, stream=True, timeout=_TIMEOUT)

        response = ask()
        if response.status_code == 401:
            response.close()
            self._log_in(response.headers.get("WWW-Authenticate", ""))
            response = ask()
        return _successful(response)

    def _check_redirect(self, response: requests.Response, **_: object) -> None:
        """Or a tenant's registry could point us at what the host serves on its loopback."""
        target = urljoin(response.url, response.headers.get("Location", ""))
        if response.is_redirect:
            response.raw.close()  # or requests reads its body into memory, however long it is
        if response.is_redirect and urlsplit(target).scheme != "https" and not self._plain:
            raise Transient("the registry redirects to a place without TLS")

    def _log_in(self, challenge: str) -> None:
        scheme, _, rest = challenge.partition(" ")
        if self._tenant and scheme.lower() != "bearer":
            raise Lasting(
                f"it needs a login, which no tenant gets unless {how_to_share(self._tenant)}"
            )
        login = Login() if self._tenant else login_for(self._reference.registry) or Login()
        basic = (login.user.encode(), login.password.encode()) if login.user else None
        if scheme.lower() != "bearer":
            self.session.auth = basic  # type: ignore[assignment]
            return
        asked = requests.utils.parse_dict_header(rest)
        realm = asked.get("realm") or ""
        if urlsplit(realm).scheme != "https" and not self._plain:
            raise Transient("the registry wants a login without TLS")
        self.session.headers.pop("Authorization", None)
        query = {
            "service": asked.get("service"),
            "scope": f"repository:{self._reference.path}:pull",
        }
        if login.identity_token:
            form = query | {
                "grant_type": "refresh_token",
                "refresh_token": login.identity_token,
                "client_id": "poollet",
            }
            reply = self.session.post(
                realm, form, stream=True, timeout=_TIMEOUT, allow_redirects=False
            )
        else:
            reply = self.session.get(realm, params=query, auth=basic, stream=True, timeout=_TIMEOUT)  # type: ignore[arg-type]
        granted = decode(_whole(_successful(reply)), _Token)
        self.session.headers["Authorization"] = f"Bearer {granted.token or granted.access_token}"


def decode(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError) as error:
        raise BadImage(f"the registry's answer is malformed: {error}") from None


@contextlib.contextmanager
def opened(
    reference: Reference, insecure: Collection[str], cancellation: Cancellation, tenant: str = ""
) -> Iterator[Repository]:
    """A failure of the connection comes out as `Transient`, in the user's words."""
    repository = Repository(reference, insecure, cancellation, tenant)
    try:
        yield repository
    except BadImage:
        cancellation.check()  # which explains a cut
        raise
    except requests.RequestException as error:
        cancellation.check()
        raise Transient(explain(error, reference.registry)) from None
    finally:
        repository.session.close()


def _without_login(request: requests.PreparedRequest, response: requests.Response) -> None:
    """After a redirect."""
    if urlsplit(str(request.url)).netloc != urlsplit(response.url).netloc:
        request.headers.pop("Authorization", None)


def explain(error: Exception, registry: str) -> str:
    """In words that stay the same from try to try, and hold no URL, which could be signed."""
    if isinstance(error, requests.exceptions.SSLError):
        return tls_failure(error, registry)
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the download was cut"
    return f"{registry} can't be reached ({type(error).__name__})"


def _successful(response: requests.Response) -> requests.Response:
    if response.ok:
        return response
    response.close()
    if response.status_code in (401, 403):
        raise Lasting(f"the registry denies access: check the name, and {config_path()}")
    if response.status_code == 404:
        raise Lasting("the registry has no such image")
    raise Transient(f"the registry answers with HTTP {response.status_code}")


def _whole(response: requests.Response) -> bytes:
    body = b""
    with response:
        for chunk in response.iter_content(CHUNK):
            body += chunk
            if len(body) > MAX_DOCUMENT:
                raise BadImage("the registry's answer is over 4 MiB")
    return body


def _for_this_host(manifests: list[Descriptor]) -> Descriptor:
    for architecture in (ARCHITECTURE, ""):
        for manifest in manifests:
            if (manifest.platform or Platform()).architecture == architecture:
                return manifest
    raise BadImage(f"it has no variant for {ARCHITECTURE}")
