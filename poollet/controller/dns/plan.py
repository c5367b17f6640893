"""From DNSRecords and a zone's listing to edits, which touch only what poollet made. Pure."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from poollet.api.networks.dns import DNSRecord, DNSZone
from poollet.api.reasons import DnsReason
from poollet.controller.dns.provider import Edit, Listing, RRSet
from poollet.controller.dns.values import plain_name, plain_value

MARKER = "_poollet."
_MARKER_TTL = 300
_SIGNATURES = {"RRSIG", "NSEC"}
_ADDRESSES = {"A", "AAAA"}
_SPEAKS_FOR = re.compile(r"^([_*][^.]*\.)+")  # _acme-challenge.NAME gives certificates for NAME

DesiredSets = dict[str, RRSet | None]  # by type; None for one that is to go


class Objection(NamedTuple):
    """Why a DNSRecord is not published."""

    reason: DnsReason
    message: str


@dataclass
class DesiredZone:
    """What a zone's DNSRecords ask for, taken together."""

    by_name: dict[str, DesiredSets] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)  # by UID, of the records that count
    objections: dict[str, Objection] = field(default_factory=dict)  # by UID, to the others


def desired_zone_of(zone: DNSZone, records: Iterable[DNSRecord]) -> DesiredZone:
    """A name is one namespace's. Its records of one type add up."""
    desired_zone = DesiredZone()
    holders: dict[str, str] = {}

    def seniority(record: DNSRecord) -> tuple[object, ...]:
        return record.status.zone != zone.name, record.metadata.creation_timestamp, record.key

    for record in sorted(records, key=seniority):
        spec = record.spec
        namespace = record.metadata.namespace
        name = plain_name(spec.name)
        holds = record.status.zone == zone.name
        allowed = {"*", namespace} & set(zone.spec.namespaces) or (record.deleting and holds)
        try:
            if not allowed:
                raise _Objected(
                    DnsReason.NOT_ALLOWED,
                    f"DNSZone {zone.name} does not list namespace {namespace}",
                )
            host = _SPEAKS_FOR.sub("", name)
            holder = holders.setdefault(host, namespace)
            if holder != namespace:
                raise _Objected(
                    DnsReason.CONFLICT, f"{host} is held by a DNSRecord of another namespace"
                )
            _add(desired_zone.by_name.setdefault(name, {}), name, record)
            desired_zone.names[record.uid] = name
        except _Objected as objected:
            desired_zone.objections[record.uid] = Objection(*objected.args)
    return desired_zone


class _Objected(Exception):
    pass


def _add(desired: DesiredSets, name: str, record: DNSRecord) -> None:
    spec = record.spec
    if record.deleting or not spec.values:
        desired.setdefault(spec.type, None)
        return
    try:
        if f".{MARKER}" in f".{name}":
            raise ValueError(f"names under {MARKER} are poollet's own")
        plain_name(MARKER + name.replace("*", "x"))  # which must fit as well
        values = frozenset(plain_value(spec.type, each) for each in spec.values)
    except ValueError as error:
        raise _Objected(DnsReason.INVALID, str(error)) from None
    earlier = desired.get(spec.type) or RRSet(spec.ttl, frozenset())
    together = RRSet(min(spec.ttl, earlier.ttl), values | earlier.values)
    kinds = {spec.type, *(kind for kind, rrset in desired.items() if rrset)}
    if "CNAME" in kinds and (len(kinds) > 1 or len(together.values) > 1):
        raise _Objected(DnsReason.CONFLICT, f"a CNAME must be the only value of {name}")
    desired[spec.type] = together


def edits_for(
    name: str, desired: DesiredSets, listing: Listing, owner: str, ttls: range
) -> tuple[list[Edit], str]:
    """The marker's edit first, or none at all; and what stands in the way, if anything."""
    present = listing.get(name, {})
    marks = listing.get(MARKER + name, {})
    owned = _owned_types(marks, owner)
    if owned is None:
        return [], f"{name} is held by another owner, as {MARKER}{name} says"
    new = {kind for kind, rrset in desired.items() if rrset}
    staying = present.keys() - _SIGNATURES - (owned & desired.keys() - new)
    foreign = staying - owned
    in_the_way = foreign & (new | _ADDRESSES if new & _ADDRESSES else new)
    if new and ("CNAME" in new | staying or ("NS" in foreign and "SOA" not in foreign)):
        in_the_way |= staying - new
    if in_the_way:
        new &= owned

    edits = []
    for kind in sorted(new | (owned & desired.keys())):
        rrset = desired[kind]
        rrset = rrset and rrset._replace(ttl=min(max(rrset.ttl, ttls[0]), ttls[-1]))
        if rrset != present.get(kind):
            edits.append(Edit(name, kind, present.get(kind), rrset))
    kinds = sorted((owned - desired.keys()) | new)
    text = f"owner={owner} types={','.join(kinds)}"
    marked = RRSet(_MARKER_TTL, frozenset([text])) if kinds else None
    marker = Edit(MARKER + name, "TXT", marks.get("TXT"), marked)
    others = ", ".join(sorted(in_the_way))
    problem = f"{name} is held by someone else, who has {others} there" if others else ""
    return [marker, *edits] if edits or marker.old != marker.new else [], problem


def _owned_types(marks: Mapping[str, RRSet], owner: str) -> set[str] | None:
    """None if the marker is another's."""
    kinds = marks.keys() - _SIGNATURES
    if not kinds:
        return set()
    text = "\n".join(marks["TXT"].values) if kinds == {"TXT"} else ""
    ours = re.fullmatch(rf"owner={re.escape(owner)} types=([A-Z,]+)", text)
    return set(ours[1].split(",")) if ours else None
