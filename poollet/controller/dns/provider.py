"""What a DNS provider must do. Names are in lower case, and have no dot at the end."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from poollet.api.reasons import DnsReason
from poollet.base.errors import Transient


class RRSet(NamedTuple):
    """The values of one name and type."""

    ttl: int
    values: frozenset[str]


Listing = Mapping[str, Mapping[str, RRSet]]  # by name, then by type


class Edit(NamedTuple):
    """A change of one name and type, from the old values to the new."""

    name: str
    type: str
    old: RRSet | None
    new: RRSet | None


class ProviderFailure(Transient):
    """The provider has not done it, for a reason that a condition can show."""

    def __init__(self, reason: DnsReason, message: str, *, retry_after: float = 0) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry_after = retry_after


class Declined(Transient):
    """The provider works, but won't take one of the edits, and has made none."""


class Provider(Protocol):
    """Lists and changes the records of one zone."""

    ttls: range

    async def listing(self) -> Listing:
        """All of the zone, or an error."""

    async def change(self, groups: Sequence[Sequence[Edit]]) -> None:
        """Edits of the last listing. Each group is about one name, and its marker comes first."""
