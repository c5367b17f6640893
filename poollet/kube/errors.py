"""What the API server's refusals mean."""

import contextlib

import msgspec

from poollet.base.errors import Lasting, Stale, Transient


class ApiError(Transient):
    """The API is away or failed. A write may yet have taken effect."""


class NotFound(ApiError, Stale):
    """The API knows the kind, and says that it has no such object."""


class NotServed(ApiError, Lasting):
    """The API does not know the kind, which says nothing about any object."""


class Conflict(ApiError, Stale):
    """The object has changed since it was read."""


class Denied(ApiError, Lasting):
    """It does not accept our credentials, or they lack a right."""


class Forbidden(Denied):
    """It knows us, and we lack that right."""


class Unauthenticated(Denied):
    """It does not know our credentials at all."""


class Untrusted(Denied):
    """We do not accept its certificate."""


class Rejected(ApiError, Lasting):
    """The API does not take the object as it is."""


class Throttled(ApiError):
    """It has too many requests already."""


class Expired(ApiError, Stale):
    """A watch can't go on from where it was."""


class _Details(msgspec.Struct):
    name: str = ""


class Status(msgspec.Struct):
    """The body of a refusal."""

    code: int = 0
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


_KINDS = {
    400: Rejected,
    403: Forbidden,
    409: Conflict,
    410: Expired,
    422: Rejected,
    429: Throttled,
}


def error_for(body: bytes | msgspec.Raw, path: str, code: int = 0) -> ApiError:
    status = Status()
    with contextlib.suppress(msgspec.DecodeError):
        status = msgspec.json.decode(body, type=Status)
    code = code or status.code
    if code == 404 and not status.details.name:
        part = "own-crds" if path.startswith("/apis/poollet.dev/") else "crds"
        return NotServed(f"the API does not serve {path}: `poollet manifests {part}` has the CRDs")
    if code == 404:
        return NotFound(status.message)
    if code == 401:
        return Unauthenticated("the API server does not accept our credentials")
    return _KINDS.get(code, ApiError)(status.message or f"the API server answers with HTTP {code}")
