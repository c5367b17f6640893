"""A row, and the words of OVN's matches."""

import functools
import hashlib
import uuid
from collections.abc import Iterable, Mapping
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

Address = IPv4Address | IPv6Address
Value = str | int | uuid.UUID | frozenset[str] | frozenset[uuid.UUID] | Mapping[str, str]

# The priorities of ACLs.
DENY_OUTSIDE = 900
ALLOW_INSIDE = 901
DENY = 1000
ALLOW = 1001
DENY_ANYWAY = 1002
ALLOW_ANYWAY = 1003

_OURS = uuid.UUID("706f6f6c-6c65-4400-8000-000000000000")


class Link(NamedTuple):
    """The column of another row that lists a row."""

    table: str
    name: str
    column: str


class Row(NamedTuple):
    """A row of OVN's northbound database, with the rows that list it."""

    table: str
    name: str  # any text that no other row of the table has
    columns: Mapping[str, Value]
    links: tuple[Link, ...] = ()

    @property
    def id(self) -> uuid.UUID:
        return id_of(self.table, self.name)


@functools.lru_cache(1 << 15)
def id_of(table: str, name: str) -> uuid.UUID:
    """It follows from the name, so not even two controllers at once can make a row twice."""
    return uuid.uuid5(_OURS, f"{table}/{name}")


def named_row(table: str, name: str, columns: Mapping[str, Value], *links: Link) -> Row:
    return Row(table, name, {"name": name, **columns}, links)


def texts(*values: object) -> frozenset[str]:
    return frozenset(map(str, values))


def acl(holder: Link, direction: str, priority: int, match: str, action: str) -> Row:
    columns: dict[str, Value] = {
        "direction": direction,
        "priority": priority,
        "match": match,
        "action": action,
    }
    return Row("ACL", f"{holder.name}/{columns}", columns, (holder,))


def port_group(name: str, ports: Iterable[str]) -> Row:
    members = frozenset(id_of("Logical_Switch_Port", port) for port in ports)
    return named_row("Port_Group", name, {"ports": members})


def group_name(*parts: object) -> str:
    """A match can name it only if it has no hyphens."""
    return "_".join(["poollet", *map(str, parts)]).replace("-", "_")


def any_of(terms: Iterable[str]) -> str:
    return f"({' || '.join(terms)})"


def mac_for(name: str) -> str:
    return (b"\x0e" + hashlib.sha256(name.encode()).digest()[:5]).hex(":")
