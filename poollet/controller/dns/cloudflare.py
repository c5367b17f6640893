"""Cloudflare's API."""

import contextlib
import functools
import itertools
import re
import ssl
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import msgspec

from poollet.api.networks.dns import Cloudflare
from poollet.api.reasons import DnsReason
from poollet.base.errors import describe
from poollet.base.tls import client_context
from poollet.controller.dns.provider import Declined, Edit, Listing, ProviderFailure, RRSet
from poollet.controller.dns.values import from_text, to_text

_PAGE = 5000
_BATCH = 200  # on the free plan
_BLOCKED_FOR = 300  # seconds, after too many requests


class _Record(msgspec.Struct):
    id: str
    name: str
    type: str
    ttl: int
    content: str = ""


class _Paging(msgspec.Struct):
    total_count: int
    total_pages: int


class _Error(msgspec.Struct):
    code: int
    message: str


class _Reply(msgspec.Struct):
    success: bool = False
    errors: list[_Error] = []
    result: Any = None
    result_info: _Paging | None = None


Operation = tuple[str, dict[str, object]]


class CloudflareProvider:
    """Lists and changes the records of one zone there."""

    SECRET_KEY = "apiToken"
    ttls = range(60, 86400 + 1)

    def __init__(self, settings: Cloudflare, token: str) -> None:
        if not re.fullmatch(r"[!-~]+", token):
            raise ProviderFailure(
                DnsReason.BAD_CREDENTIALS, "apiToken holds a character that no token has"
            )
        if not re.match(r"https://|http://127\.0\.0\.1[:/]", settings.url):
            raise ProviderFailure(DnsReason.INVALID, "url must start with https://")
        self._url = f"{settings.url.rstrip('/')}/zones/{settings.zone_id}/dns_records"
        self._headers = {"Authorization": f"Bearer {token}"}
        self._listed: defaultdict[tuple[str, str], list[_Record]] = defaultdict(list)

    async def listing(self) -> Listing:
        records: dict[str, _Record] = {}
        try:
            for page in itertools.count(1):
                reply = await self._call("GET", "", params={"page": page, "per_page": _PAGE})
                records |= {each.id: each for each in msgspec.convert(reply.result, list[_Record])}
                if (
                    not reply.result
                    or not reply.result_info
                    or page >= reply.result_info.total_pages
                ):
                    break
        except (Declined, msgspec.ValidationError) as error:
            raise ProviderFailure(
                DnsReason.PROVIDER_AWAY, f"the zone can't be listed: {error}"
            ) from None
        if not reply.result_info or len(records) != reply.result_info.total_count:
            raise ProviderFailure(DnsReason.PROVIDER_AWAY, "Cloudflare's listing is not whole")
        listing: defaultdict[str, dict[str, RRSet]] = defaultdict(dict)
        for each in records.values():
            self._listed[each.name.lower(), each.type].append(each)
        for (name, kind), members in self._listed.items():
            ttls = {each.ttl for each in members}
            values = frozenset(from_text(kind, each.content) for each in members)
            listing[name][kind] = RRSet(ttls.pop() if len(ttls) == 1 else 0, values)
        return dict(listing)

    async def change(self, groups: Sequence[Sequence[Edit]]) -> None:
        operations = [
            operation
            for marker, *edits in groups
            # Should a name need several batches, its marker covers its records all along.
            for edit in ((marker, *edits) if marker.new else (*edits, marker))
            for operation in self._operations(edit)
        ]
        if len(operations) > _BATCH and len(groups) > 1:
            raise Declined("it is too much for one batch")
        for batch in (operations[n : n + _BATCH] for n in range(0, len(operations), _BATCH)):
            body = {verb: [each for v, each in batch if v == verb] for verb, _ in batch}
            await self._call("POST", "/batch", json=body)

    def _operations(self, edit: Edit) -> Iterator[Operation]:
        if edit.new == edit.old:
            return
        missing = set(edit.new.values if edit.new else ())
        for each in self._listed[edit.name, edit.type]:
            if edit.new and (value := from_text(edit.type, each.content)) in missing:
                missing.remove(value)
                if each.ttl != edit.new.ttl:
                    yield "patches", {"id": each.id, "ttl": edit.new.ttl, "proxied": False}
            else:
                yield "deletes", {"id": each.id}
        for value in sorted(missing) if edit.new else ():
            assert edit.new
            content = to_text(edit.type, value) if edit.type == "TXT" else value
            yield (
                "posts",
                {"name": edit.name, "type": edit.type, "content": content, "ttl": edit.new.ttl},
            )

    async def _call(self, method: str, path: str, **more: Any) -> _Reply:
        timeout = aiohttp.ClientTimeout(total=30)
        reply = _Reply()
        try:
            async with (
                aiohttp.ClientSession(
                    headers=self._headers, timeout=timeout, trust_env=self._url.startswith("https")
                ) as session,
                session.request(
                    method, self._url + path, allow_redirects=False, ssl=_tls(), **more
                ) as response,
            ):
                with contextlib.suppress(msgspec.DecodeError):
                    reply = msgspec.json.decode(await response.read(), type=_Reply)
        except (aiohttp.ClientError, TimeoutError) as error:
            host = urlsplit(self._url).hostname
            raise ProviderFailure(
                DnsReason.PROVIDER_AWAY, f"{host} does not answer: {describe(error)}"
            ) from None
        if response.status == 200 and reply.success:
            return reply
        reported = "; ".join(f"{each.message} ({each.code})" for each in reply.errors)
        message = f"Cloudflare answers with HTTP {response.status}: {reported or 'no reason given'}"
        if response.status == 429:
            after = response.headers.get("Retry-After", "")
            delay = min(int(after[:9]), 3600) if after.isdecimal() else _BLOCKED_FOR
            raise ProviderFailure(DnsReason.THROTTLED, message, retry_after=delay)
        if response.status in (401, 403):
            raise ProviderFailure(DnsReason.BAD_CREDENTIALS, message)
        if response.status < 500 and reply.errors:
            raise Declined(message)
        raise ProviderFailure(DnsReason.PROVIDER_AWAY, message)


@functools.cache
def _tls() -> ssl.SSLContext:
    return client_context()
