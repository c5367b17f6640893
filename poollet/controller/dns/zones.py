"""Keeps the DNSRecords of each DNSZone true at its provider.

A record leaves the provider only when its object is seen being deleted, never because it is
missing from a listing.
"""

import contextlib
import functools
from collections import defaultdict

import structlog

from iri.keys import READY
from poollet.api import conditions
from poollet.api.conditions import TrackedCondition
from poollet.api.core import Secret
from poollet.api.meta import Key, Need, Object, timestamp
from poollet.api.networks.dns import DNSRecord, DNSZone, RecordStatus, ZoneStatus
from poollet.api.reasons import DnsReason
from poollet.base.tasks import several_at_once
from poollet.controller.dns.plan import Objection, desired_zone_of
from poollet.controller.dns.publisher import Publisher
from poollet.controller.dns.values import plain_name
from poollet.controller.framework.builder import changes
from poollet.controller.framework.cluster import Cluster
from poollet.kube.errors import ApiError
from poollet.kube.waits import Waits
from poollet.kube.writes import set_finalizer, write_status

log = structlog.get_logger()

_FINALIZER = "poollet.dev/dns"
_NO_ZONE = ""


class Zones:
    """The controller of DNSZones and DNSRecords."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._publishers: defaultdict[str, Publisher] = defaultdict(Publisher)
        self._zones = cluster.watch(DNSZone)
        self._records = cluster.watch(DNSRecord)
        controller = (
            cluster.for_keys("zone", self._reconcile)
            .watches(DNSRecord, lambda record: [self._zone_of(record)])
            .watches(DNSZone, self._all_zones, changes(lambda zone: zone.spec))
        )
        self._secrets = Waits(self._kube, controller.wake)

    async def _reconcile(self, name: str) -> float | None:
        records = [r for r in self._records.objects.values() if self._zone_of(r) == name]
        zone = self._zones.get(Key("", name))
        if not zone:
            self._publishers.pop(name, None)
            self._secrets.set(name, ())
            await several_at_once(self._report(r, "", _without_zone(r), done=True) for r in records)
            return None
        return await self._publish(zone, [r for r in records if not r.deleting or _is_held(r)])

    async def _publish(self, zone: DNSZone, records: list[DNSRecord]) -> float:
        desired_zone = desired_zone_of(zone, records)
        publisher = self._publishers[zone.name]
        # A record that can't be written, as one at etcd's limit, holds up only its own name.
        failures: dict[str, ApiError] = {}

        async def hold(record: DNSRecord) -> DNSRecord:
            """First, so that none can go while the provider has it."""
            try:
                return await set_finalizer(self._kube, record, _FINALIZER, held=True)
            except ApiError as error:
                failures[desired_zone.names[record.uid]] = error
                return record

        async def report(record: DNSRecord) -> None:
            name = desired_zone.names.get(record.uid, "")
            try:
                if objection := desired_zone.objections.get(record.uid):
                    await self._report(record, record.status.zone, objection, done=True)
                elif name in wished:
                    objection = publisher.failure or publisher.objections.get(name)
                    done = not objection or objection.reason is DnsReason.CONFLICT
                    await self._report(record, zone.name, objection, done=done)
            except ApiError as error:
                failures[name] = error

        held = await several_at_once(hold(r) for r in records if r.uid in desired_zone.names)
        wished = {
            name: desired for name, desired in desired_zone.by_name.items() if name not in failures
        }
        again_in = await publisher.publish(zone, await self._credentials(zone), wished)
        await self._report_zone(zone, publisher.failure)
        objected = (each for each in records if each.uid in desired_zone.objections)
        await several_at_once(map(report, (*held, *objected)))
        if failures:
            raise next(iter(failures.values()))
        return again_in

    async def _credentials(self, zone: DNSZone) -> Secret | None:
        need = Need(Secret, Key(zone.spec.secret_ref.namespace, zone.spec.secret_ref.name))
        self._secrets.set(zone.name, [need])
        return await self._kube.get(Secret, need.key)

    async def _report(
        self, record: DNSRecord, zone: str, objection: Objection | None, *, done: bool
    ) -> None:
        if record.deleting and done:
            await set_finalizer(self._kube, record, _FINALIZER, held=False)
            return
        ready = _ready(record, objection, DnsReason.PUBLISHED)
        merged = conditions.merged(record.status.conditions, [ready], timestamp())
        await write_status(self._kube, record, RecordStatus(zone=zone, conditions=merged))

    async def _report_zone(self, zone: DNSZone, failure: Objection | None) -> None:
        ready = _ready(zone, failure, DnsReason.LISTED)
        merged = conditions.merged(zone.status.conditions, [ready], timestamp())
        if failure and merged != zone.status.conditions:
            log.warning(failure.message)
        await write_status(self._kube, zone, ZoneStatus(owner_id=zone.owner_id, conditions=merged))

    def _zone_of(self, record: DNSRecord) -> str:
        """The one that it is in already, else the one with the longest name that fits."""
        name = f".{_plain(record.spec.name)}"
        namespace = record.metadata.namespace

        def fit(zone: DNSZone) -> tuple[object, ...]:
            allows = bool({"*", namespace} & set(zone.spec.namespaces))
            return zone.name == record.status.zone, len(_plain(zone.spec.zone)), allows, zone.name

        covering = [
            zone
            for zone in self._zones.objects.values()
            if (domain := _plain(zone.spec.zone)) and name.endswith(f".{domain}")
        ]
        return max(covering, key=fit).name if covering else _NO_ZONE

    def _all_zones(self, changed: DNSZone) -> list[str]:
        return [_NO_ZONE, changed.name, *(key.name for key in self._zones.objects)]


def _ready(subject: Object, objection: Objection | None, if_well: DnsReason) -> TrackedCondition:
    if objection:
        return conditions.tracked(subject, READY, False, objection.reason, objection.message)
    return conditions.tracked(subject, READY, True, if_well, "")


def _is_held(record: DNSRecord) -> bool:
    return _FINALIZER in record.metadata.finalizers


@functools.lru_cache(1 << 14)
def _plain(name: str) -> str:
    with contextlib.suppress(ValueError):
        return plain_name(name)
    return ""


def _without_zone(record: DNSRecord) -> Objection:
    try:
        return Objection(DnsReason.NO_ZONE, f"no DNSZone covers {plain_name(record.spec.name)}")
    except ValueError as error:
        return Objection(DnsReason.INVALID, str(error))
