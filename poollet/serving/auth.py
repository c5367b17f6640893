"""Who a caller is, and what it may do. Kubernetes decides both."""

import datetime
from typing import NamedTuple

import msgspec
from aiohttp import web

from poollet.api.core import CertificateSigningRequest
from poollet.api.meta import Key
from poollet.api.tickets import TICKET_LASTS, TICKET_SCHEME, TICKET_SIGNER, ticket_name
from poollet.kube.client import Kube
from poollet.kube.errors import ApiError


class User(NamedTuple):
    """An authenticated caller."""

    name: str
    groups: list[str]
    uid: str = ""
    extra: dict[str, list[str]] | None = None


def refusal(kind: type[web.HTTPException], message: str) -> web.HTTPException:
    """As a Kubernetes Status, which kubectl and its kin show to the user."""
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "message": message}
    body = msgspec.json.encode(status | {"code": kind.status_code}).decode()
    return kind(text=body, content_type="application/json")


class Guard:
    """Authenticates and authorizes requests."""

    def __init__(self, kube: Kube, pool_name: str = "", *, anonymous: bool = False) -> None:
        self._pool_name = pool_name
        self._kube = kube
        self._anonymous = anonymous

    async def admit(self, request: web.Request, kind: str, *alternatives: dict[str, str]) -> User:
        """The caller must be allowed one of the alternatives.

        Their `kind` is a SubjectAccessReview's resourceAttributes or nonResourceAttributes.
        """
        try:
            user = await self._identify(request)
            for attributes in alternatives:
                if await self._is_allowed(user, {kind: attributes}):
                    return user
        except ApiError:
            raise refusal(
                web.HTTPServiceUnavailable, "the API can't check your credentials now"
            ) from None
        denied = ", nor ".join(map(_in_words, alternatives))
        raise refusal(web.HTTPForbidden, f"{user.name} may not {denied}")

    async def _is_allowed(self, user: User, action: dict[str, dict[str, str]]) -> bool:
        asking = {"user": user.name, "groups": user.groups, "uid": user.uid, "extra": user.extra}
        review = await self._kube.review("authorization", "SubjectAccessReview", asking | action)
        return bool(review.get("allowed"))

    async def _identify(self, request: web.Request) -> User:
        # TLS has already checked a certificate against --client-ca-file.
        if certificate := request.get_extra_info("peercert"):
            parts = [pair for names in certificate["subject"] for pair in names]
            groups = [value for key, value in parts if key == "organizationName"]
            if name := dict(parts).get("commonName"):
                return User(name, [*groups, "system:authenticated"])
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme == TICKET_SCHEME:
            return await self._maker_of(
                ticket_name(token, self._pool_name, request.method, request.path)
            )
        if scheme.lower() == "bearer" and token.isascii():
            review = await self._kube.review(
                "authentication", "TokenReview", {"token": token.strip() or "-"}
            )
            if review.get("authenticated"):
                user = review["user"]
                return User(
                    user["username"], user.get("groups", []), user.get("uid", ""), user.get("extra")
                )
        elif self._anonymous:
            return User("system:anonymous", ["system:unauthenticated"])
        raise refusal(web.HTTPUnauthorized, "give a client certificate or a token that is valid")

    async def _maker_of(self, name: str) -> User:
        ticket = await self._kube.get(CertificateSigningRequest, Key("", name))
        if not ticket or ticket.spec.signer_name != TICKET_SIGNER:
            raise refusal(web.HTTPUnauthorized, "the API knows no such ticket for this request")
        if (datetime.datetime.now(datetime.UTC) - ticket.made_at).total_seconds() > TICKET_LASTS:
            raise refusal(web.HTTPUnauthorized, "the ticket is over, or the host's clock is wrong")
        return User(ticket.spec.username, ticket.spec.groups, ticket.spec.uid, ticket.spec.extra)


def _in_words(asked: dict[str, str]) -> str:
    if "namespace" in asked and "name" not in asked:
        return f"{asked['verb']} {asked['resource']} in {asked['namespace'] or 'all namespaces'}"
    what = asked.get("path") or f"{asked['resource']}/{asked['subresource']} of {asked['name']}"
    return f"{asked['verb']} {what}"
