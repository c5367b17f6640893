"""Zone transfers and dynamic updates, signed by TSIG."""

import asyncio
import base64
import contextlib
import socket
from collections import defaultdict
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

import dns.asyncquery
import dns.exception
import dns.name
import dns.rcode
import dns.rdata
import dns.rdataclass
import dns.rdatatype
import dns.tsig
import dns.update
import dns.xfr
import dns.zone

from poollet.api.networks.dns import Rfc2136
from poollet.api.reasons import DnsReason
from poollet.base.errors import describe
from poollet.controller.dns.provider import Declined, Edit, Listing, ProviderFailure, RRSet
from poollet.controller.dns.values import from_text, to_text

_DEADLINE = 10


class Rfc2136Provider:
    """Lists and changes the records of one zone on such a server."""

    SECRET_KEY = "tsigSecret"
    ttls = range(1, 1 << 31)

    def __init__(self, zone: str, settings: Rfc2136, secret: str) -> None:
        self._server = settings.server
        try:
            where = urlsplit(f"//{settings.server}")
            self._host = where.hostname
            self._port = where.port or 53
            self._zone = dns.zone.Zone(zone, relativize=False)
            key = base64.b64decode(secret, validate=True)
            self._key = dns.tsig.Key(settings.key_name, key, settings.algorithm)
        except (ValueError, dns.exception.DNSException):
            message = "server must be HOST[:PORT], keyName a name, and tsigSecret base64 text"
            raise ProviderFailure(DnsReason.INVALID, message) from None

    async def listing(self) -> Listing:
        with self._translated():
            query, _ = dns.xfr.make_query(self._zone, None, keyring=self._key)
            await dns.asyncquery.inbound_xfr(
                await self._address(), self._zone, query, self._port, _DEADLINE, 6 * _DEADLINE
            )
        listing: defaultdict[str, dict[str, RRSet]] = defaultdict(dict)
        for name, found in self._zone.iterate_rdatasets():
            kind = dns.rdatatype.to_text(found.rdtype)
            values = frozenset(from_text(kind, each) for each in found)
            listing[name.to_text(omit_final_dot=True).lower()][kind] = RRSet(found.ttl, values)
        return dict(listing)

    async def change(self, groups: Sequence[Sequence[Edit]]) -> None:
        """The server makes them only if all that they rest on is still as it was listed."""
        update = dns.update.UpdateMessage(self._zone.origin, keyring=self._key)
        edits = [(dns.name.from_text(edit.name), edit) for group in groups for edit in group]
        for name, edit in edits:
            if listed := self._zone.get_rdataset(name, edit.type):
                update.present(name, *listed)
            else:
                update.absent(name, edit.type)
            if listed and edit.new != edit.old:
                update.delete(name, edit.type)
        for name, edit in edits:
            if edit.new and edit.new != edit.old:
                for value in sorted(edit.new.values):
                    data = dns.rdata.from_text(
                        dns.rdataclass.IN, edit.type, to_text(edit.type, value)
                    )
                    update.add(name, edit.new.ttl, data)
        with self._translated():
            reply = await dns.asyncquery.tcp(update, await self._address(), _DEADLINE, self._port)
        if reply.rcode():
            raise Declined(
                f"{self._server} answers the update with {dns.rcode.to_text(reply.rcode())}"
            )

    async def _address(self) -> str:
        loop = asyncio.get_running_loop()
        return str(
            (await loop.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM))[0][4][0]
        )

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except dns.exception.TooBig:
            raise Declined("it is too large for one DNS message") from None
        except (dns.tsig.PeerError, dns.tsig.BadSignature, dns.xfr.TransferError) as error:
            message = f"{self._server} refuses the key or the zone: {describe(error)}"
            raise ProviderFailure(DnsReason.BAD_CREDENTIALS, message) from None
        except (dns.exception.DNSException, OSError, EOFError, UnicodeError) as error:
            cause = "it is silent" if isinstance(error, dns.exception.Timeout) else describe(error)
            raise ProviderFailure(
                DnsReason.PROVIDER_AWAY, f"{self._server} does not answer: {cause}"
            ) from None
