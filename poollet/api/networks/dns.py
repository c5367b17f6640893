"""poollet.dev: names in DNS."""

from typing import Annotated

from msgspec import field

from poollet.api.conditions import TrackedCondition
from poollet.api.fleets import API_VERSION
from poollet.api.meta import IMMUTABLE, Object, Part, one_of, schema

DNS_NAME_ANNOTATION = "poollet.dev/dns-name"
RECORD_TYPES = "A", "AAAA", "CNAME", "TXT"
DomainName = Annotated[str, schema(minLength=1, maxLength=254), IMMUTABLE]
_ALGORITHMS = "hmac-sha256", "hmac-sha384", "hmac-sha512"


class Rfc2136(Part):
    """A name server that takes dynamic updates."""

    server: str
    """The DNS server, as HOST or HOST:PORT."""
    key_name: str
    """The name of the TSIG key, whose secret is in `tsigSecret` of the zone's Secret."""
    algorithm: Annotated[str, one_of(*_ALGORITHMS)] = _ALGORITHMS[0]
    """The algorithm of that key."""


class Cloudflare(Part):
    """A zone at Cloudflare."""

    zone_id: Annotated[str, schema(pattern="^[0-9a-f]{32}$")] = field(name="zoneID")
    """The zone's ID at Cloudflare. The token is in `apiToken` of the zone's Secret."""
    url: str = "https://api.cloudflare.com/client/v4"
    """Where Cloudflare's API is."""


class Provider(Part):
    """Who serves a zone."""

    rfc2136: Rfc2136 | None = None
    """A server that takes dynamic updates and zone transfers, such as BIND."""
    cloudflare: Cloudflare | None = None
    """Cloudflare's DNS."""


class SecretRef(Part):
    """A Secret in any namespace."""

    namespace: str
    """The Secret's namespace."""
    name: str
    """The Secret's name."""


class ZoneSpec(Part):
    """A zone, its provider, and who may use it."""

    zone: DomainName
    """The domain, such as `example.com`."""
    provider: Annotated[Provider, schema(minProperties=1, maxProperties=1)]
    """Who serves the zone. Give exactly one."""
    secret_ref: SecretRef
    """The Secret with the provider's credentials."""
    namespaces: list[str]
    """The namespaces that may have names in the zone. `*` stands for all."""
    owner_id: Annotated[str, schema(pattern=r"^[-\w.]{1,63}$")] = field(default="", name="ownerID")
    """Marks our records at the provider. Without one, it is the DNSZone's UID.

    Set it, so that a DNSZone that is made anew finds its records again.
    """
    resync_seconds: Annotated[int, schema(minimum=1, maximum=86400)] = 300
    """How often the zone is listed, to mend what others have changed."""


class ZoneStatus(Part):
    """Whether a zone's provider answers."""

    owner_id: str = field(default="", name="ownerID")
    """The owner ID that is in use."""
    conditions: list[TrackedCondition] = []
    """`Ready`, which is True while the zone can be listed."""


class DNSZone(Object, kw_only=True):
    """A zone at a provider, and who may have names in it."""

    API_VERSION = API_VERSION
    PLURAL = "dnszones"
    NAMESPACED = False

    spec: ZoneSpec
    """Where the zone is, and who may use it."""
    status: ZoneStatus = ZoneStatus()
    """Whether the provider answers."""

    @property
    def owner_id(self) -> str:
        return self.spec.owner_id or self.uid


class RecordSpec(Part):
    """One name's values of one type."""

    name: DomainName
    """The full name, such as `web.example.com`."""
    type: Annotated[str, one_of(*RECORD_TYPES), IMMUTABLE]
    """The record's type."""
    values: Annotated[list[Annotated[str, schema(maxLength=2048)]], schema(maxItems=1000)]
    """Addresses, a name, or text without quotes. With none, the record only holds its name."""
    ttl: Annotated[int, schema(minimum=1, maximum=604800, default=60)] = 60
    """For how many seconds a resolver may keep the answer."""


class RecordStatus(Part):
    """Whether a record is published, and in which zone."""

    zone: str = ""
    """The DNSZone in which the record holds its name."""
    conditions: list[TrackedCondition] = []
    """`Ready`, which is True once the provider has the record."""


class DNSRecord(Object, kw_only=True):
    """A name that is kept true at its zone's provider."""

    API_VERSION = API_VERSION
    PLURAL = "dnsrecords"

    spec: RecordSpec
    """The name and its values."""
    status: RecordStatus = RecordStatus()
    """Whether it is published."""
