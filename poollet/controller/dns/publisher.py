"""Brings one zone in line with what is desired, and asks its provider no more often than needed."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import structlog

from poollet.api.core import Secret
from poollet.api.networks.dns import DNSZone
from poollet.api.reasons import DnsReason
from poollet.base.retries import doubled
from poollet.controller.dns.cloudflare import CloudflareProvider
from poollet.controller.dns.plan import DesiredSets, Objection, edits_for
from poollet.controller.dns.provider import Declined, Edit, Provider, ProviderFailure
from poollet.controller.dns.rfc2136 import Rfc2136Provider
from poollet.controller.dns.values import plain_name

log = structlog.get_logger()

_NAMES_AT_ONCE = 100


class _Decline(NamedTuple):
    edits: list[Edit]
    cause: str
    times: int
    until: float


class Publisher:
    """One zone's last listing, and its back-off."""

    def __init__(self) -> None:
        self.failure: Objection | None = None  # of the whole zone
        self.objections: dict[str, Objection] = {}  # by name
        self._declined: dict[str, _Decline] = {}  # by name
        self._published: object = None
        self._due = self._not_before = 0.0
        self._failures = 0

    async def publish(
        self, zone: DNSZone, secret: Secret | None, desired_zone: Mapping[str, DesiredSets]
    ) -> float:
        """Gives the seconds after which it wants to be called again."""
        now = time.monotonic()
        inputs = (zone.uid, zone.spec, secret and secret.data, desired_zone)
        if now >= self._not_before and (now >= self._due or inputs != self._published):
            try:
                await self._publish(zone, _provider_of(zone, secret), desired_zone)
                self.failure = None
                self._failures = 0
                retries = (each.until - time.monotonic() for each in self._declined.values())
                delay = min([zone.spec.resync_seconds, *retries])
            except ProviderFailure as failure:
                self.failure = Objection(failure.reason, str(failure))
                self._failures += 1
                self._not_before = time.monotonic() + failure.retry_after
                delay = failure.retry_after or doubled(self._failures, 0.5, 30)
            self._published = inputs
            self._due = time.monotonic() + delay
        return self._due - time.monotonic()

    async def _publish(
        self, zone: DNSZone, provider: Provider, desired_zone: Mapping[str, DesiredSets]
    ) -> None:
        listing = await provider.listing()
        groups: dict[str, list[Edit]] = {}
        self.objections = {}
        for name, desired in desired_zone.items():
            edits, problem = edits_for(name, desired, listing, zone.owner_id, provider.ttls)
            if edits:
                groups[name] = edits
            if problem:
                self.objections[name] = Objection(DnsReason.CONFLICT, problem)
        # A provider counts calls, so what it has declined is tried alone, and ever more rarely.
        self._declined = {n: d for n, d in self._declined.items() if d.edits == groups.get(n)}
        fresh = [group for group in groups.items() if group[0] not in self._declined]
        for first in range(0, len(fresh), _NAMES_AT_ONCE):
            await self._change(provider, fresh[first : first + _NAMES_AT_ONCE])
        for name, decline in list(self._declined.items()):
            if decline.until <= time.monotonic():
                await self._change(provider, [(name, decline.edits)])
        for name, decline in self._declined.items():
            self.objections[name] = Objection(DnsReason.DECLINED, decline.cause)

    async def _change(self, provider: Provider, groups: Sequence[tuple[str, list[Edit]]]) -> None:
        """What is declined is halved, so that one bad name holds up no other."""
        try:
            await provider.change([edits for _, edits in groups])
            self._declined.pop(groups[0][0], None)
            log.info("published", names=len(groups), first=groups[0][0])
        except Declined as error:
            if half := len(groups) // 2:
                await self._change(provider, groups[:half])
                await self._change(provider, groups[half:])
            else:
                ((name, edits),) = groups
                times = self._declined[name].times + 1 if name in self._declined else 1
                until = time.monotonic() + doubled(times, 30, 1800)
                self._declined[name] = _Decline(edits, str(error), times, until)


def _provider_of(zone: DNSZone, secret: Secret | None) -> Provider:
    def credential(key: str) -> str:
        ref = zone.spec.secret_ref
        if not secret or key not in secret.data:
            lack = f'has no key "{key}"' if secret else "does not exist"
            raise ProviderFailure(
                DnsReason.BAD_CREDENTIALS, f"Secret {ref.namespace}/{ref.name} {lack}"
            )
        return secret.data[key].decode(errors="replace").strip()

    try:
        name = plain_name(zone.spec.zone)
        provider = zone.spec.provider
    except ValueError as error:
        raise ProviderFailure(DnsReason.INVALID, str(error)) from None
    if provider.rfc2136:
        return Rfc2136Provider(name, provider.rfc2136, credential(Rfc2136Provider.SECRET_KEY))
    if provider.cloudflare:
        return CloudflareProvider(provider.cloudflare, credential(CloudflareProvider.SECRET_KEY))
    raise ProviderFailure(DnsReason.INVALID, "it names no provider that this poollet knows")
