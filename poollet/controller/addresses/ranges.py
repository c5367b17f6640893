"""Which Prefix gets which range of which parent. Pure."""

import bisect
import functools
import ipaddress
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from iri.keys import LAN_DNS, LAN_GATEWAY
from poollet.api.networks.ipam import Prefix
from poollet.base.options import Subnet

MOST_CHILDREN = 10_000  # their ranges are in the parent's status, which etcd must take


@functools.lru_cache(1 << 15)
def parsed(text: str | None) -> Subnet | None:
    try:
        return ipaddress.ip_network((text or "").replace("%", "?"))
    except ValueError:
        return None


class Space:
    """What is still free of one parent."""

    def __init__(self, whole: Subnet, reserved: Iterable[Subnet] = ()) -> None:
        self.whole = whole
        self._free = [(int(whole[0]), int(whole[-1]))]  # in order, both ends included
        first, last = self._free[0]
        self._no_host = {first, first + 1, last}  # the second is the gateway
        self._no_host.update(int(each[0]) for each in reserved)

    def take(self, wanted: Subnet) -> bool:
        first = int(wanted.network_address)
        last = first + wanted.num_addresses - 1
        if wanted.version != self.whole.version or (first == last and first in self._no_host):
            return False
        place = bisect.bisect_right(self._free, first, key=lambda gap: gap[0]) - 1
        if place < 0 or self._free[place][1] < last:
            return False
        start, end = self._free[place]
        rest = (start, first - 1), (last + 1, end)
        self._free[place : place + 1] = [gap for gap in rest if gap[0] <= gap[1]]
        return True

    def take_any(self, length: int, in_use: Container[Subnet] = ()) -> Subnet | None:
        """The lowest free range of that prefix length. `in_use` are addresses without a Prefix."""
        if not self.whole.prefixlen <= length <= self.whole.max_prefixlen:
            return None
        size = 1 << (self.whole.max_prefixlen - length)
        for start, end in self._free:
            first_aligned = (start + size - 1) // size * size
            for first in range(first_aligned, end - size + 2, size):
                found = type(self.whole)((first, length))
                if found not in in_use and self.take(found):
                    return found
        return None


@dataclass
class Allotment:
    """The ranges that are held and granted, and why others are refused."""

    holders: dict[str, dict[str, str]] = field(default_factory=dict)  # by parent: range to UID
    grants: dict[str, tuple[Prefix, str]] = field(default_factory=dict)  # by UID: parent and range
    refusals: dict[str, str] = field(default_factory=dict)  # by UID

    def descends_from(self, prefix: Prefix, ancestor: Prefix) -> bool:
        while prefix.uid != ancestor.uid and prefix.uid in self.grants:
            prefix = self.grants[prefix.uid][0]
        return prefix.uid == ancestor.uid

    def is_crowded(self, parent: Prefix) -> bool:
        return len(self.holders.get(parent.name, ())) >= MOST_CHILDREN


def is_root(prefix: Prefix) -> bool:
    return not (prefix.parent_name or prefix.spec.parent_selector)


def allot(prefixes: Sequence[Prefix], in_use: Container[Subnet] = ()) -> Allotment:
    """For all Prefixes of a namespace. What a parent has granted stands, while its holder does.

    An address that is `in_use` goes only to a Prefix that names it. No grant closes a circle,
    whose Prefixes would each wait for the next to go.
    """
    result = Allotment()
    spaces: dict[str, Space] = {}
    by_uid = {each.uid: each for each in prefixes}
    parents = {
        each.name: each
        for each in sorted(prefixes, key=lambda each: each.name)
        if parsed(each.spec.prefix) and (each.status.phase == "Allocated" or each.status.holders)
    }

    def space_of(parent: Prefix) -> Space:
        if parent.name not in spaces:
            whole = parsed(parent.spec.prefix)
            assert whole
            spaces[parent.name] = Space(whole, _servers_of(parent))
        return spaces[parent.name]

    def grant(parent: Prefix, child: Prefix, cut: Subnet) -> None:
        result.holders.setdefault(parent.name, {})[str(cut)] = child.uid
        result.grants[child.uid] = parent, str(cut)

    for parent in parents.values():
        for text, uid in sorted(parent.status.holders.items(), key=lambda entry: entry[0]):
            child = by_uid.get(uid)
            cut = parsed(text)
            is_open = child and uid not in result.grants and not result.descends_from(parent, child)
            if child and cut and is_open and _may_hold(child, parent, cut):
                space_of(parent).take(cut)
                grant(parent, child, cut)

    for child in sorted((each for each in prefixes if each.uid not in result.grants), key=_turn):
        spec = child.spec
        exact = parsed(child.spec.prefix)
        if spec.prefix and not exact:
            result.refusals[child.uid] = f"{spec.prefix[:60]!r} is no range like 10.0.0.0/24"
        elif (error := _validation_error(child, exact)) and child.status.phase != "Allocated":
            result.refusals[child.uid] = error
        elif is_root(child):
            if not exact:
                result.refusals[child.uid] = "it needs a prefix, a parentRef or a parentSelector"
        elif not child.deleting:
            candidates = [
                p for p in _candidates(child, parents) if not result.descends_from(p, child)
            ]
            for parent in candidates:
                if not result.is_crowded(parent) and (
                    cut := _cut_for(child, space_of(parent), in_use)
                ):
                    grant(parent, child, cut)
                    break
            else:
                # With its parent away, one that is Allocated stays so.
                if candidates or child.status.phase != "Allocated":
                    result.refusals[child.uid] = _why_not(child, candidates, result)
    return result


def _servers_of(parent: Prefix) -> Iterable[Subnet]:
    named = " ".join(parent.metadata.annotations.get(key, "") for key in (LAN_GATEWAY, LAN_DNS))
    return filter(None, map(parsed, named.replace(",", " ").split()))


def _validation_error(prefix: Prefix, exact: Subnet | None) -> str:
    length = prefix.spec.prefix_length
    family = prefix.spec.ip_family
    longest = 32 if family == "IPv4" else 128
    if not 0 <= length <= longest:
        return f"its prefixLength of {length} is not between 0 and {longest}"
    if exact and family not in ("", f"IPv{exact.version}"):
        return f"its ipFamily is {family}, but {exact} is not"
    if exact and length not in (0, exact.prefixlen):
        return f"its prefixLength is {length}, but that of {exact} is not"
    return ""


def _cut_for(child: Prefix, space: Space, in_use: Container[Subnet]) -> Subnet | None:
    if exact := parsed(child.spec.prefix):
        return exact if space.take(exact) else None
    return space.take_any(child.spec.prefix_length or space.whole.max_prefixlen, in_use)


def _may_hold(child: Prefix, parent: Prefix, cut: Subnet) -> bool:
    same_range = not child.spec.prefix or parsed(child.spec.prefix) == cut
    return same_range and not is_root(child) and child.parent_name in ("", parent.name)


def _turn(child: Prefix) -> tuple[bool, bool, str, str]:
    """Ranges that are in use, then those that were named, then the oldest."""
    waits = child.status.phase != "Allocated"
    made = child.metadata.creation_timestamp or ""
    return waits, not child.spec.prefix, made, child.name


def _candidates(child: Prefix, parents: dict[str, Prefix]) -> list[Prefix]:
    selector = child.spec.parent_selector
    found: list[Prefix] = []
    if child.parent_name:
        found += filter(None, [parents.get(child.parent_name)])
    elif selector:
        found += (each for each in parents.values() if selector.selects(each.metadata.labels))
    return [
        each
        for each in found
        if each.status.phase == "Allocated"
        and not each.deleting
        and child.spec.ip_family in ("", "IPv6" if ":" in str(each.spec.prefix) else "IPv4")
    ]


def _why_not(child: Prefix, candidates: Sequence[Prefix], allotment: Allotment) -> str:
    spec = child.spec
    if crowded := next(filter(allotment.is_crowded, candidates), None):
        return f"its parent is full: {crowded.name} has {MOST_CHILDREN:,} children, the most"
    names = ", ".join(f"{each.name} ({each.spec.prefix})" for each in candidates)
    if not names:
        which = f"named {child.parent_name}" if child.parent_name else "under its parentSelector"
        return f"there is no Allocated {spec.ip_family or 'IP'} Prefix {which}"
    if spec.prefix:
        return f"{spec.prefix} is taken, reserved or outside of {names}"
    parents = [subnet for each in candidates if (subnet := parsed(each.spec.prefix))]
    length = spec.prefix_length
    if length and not any(each.prefixlen <= length <= each.max_prefixlen for each in parents):
        return f"its prefixLength of {length} does not fit into {names}"
    wanted = "address" if length in (0, 32, 128) else f"/{length}"
    return f"its parent is full: no {wanted} is free in {names}"
