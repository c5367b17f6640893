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
    server: str  # HOST or HOST:PORT
    key_name: str
    algorithm: Annotated[str, one_of(*_ALGORITHMS)] = _ALGORITHMS[0]


class Cloudflare(Part):
    zone_id: Annotated[str, schema(pattern="^[0-9a-f]{32}$")] = field(name="zoneID")
    url: str = "https://api.cloudflare.com/client/v4"


class Provider(Part):
    rfc2136: Rfc2136 | None = None
    cloudflare: Cloudflare | None = None


class SecretRef(Part):
    namespace: str
    name: str


class ZoneSpec(Part):
    zone: DomainName
    provider: Annotated[Provider, schema(minProperties=1, maxProperties=1)]
    secret_ref: SecretRef
    namespaces: list[str]  # * stands for all
    owner_id: Annotated[str, schema(pattern=r"^[-\w.]{1,63}$")] = field(default="", name="ownerID")
    resync_seconds: Annotated[int, schema(minimum=1, maximum=86400)] = 300


class ZoneStatus(Part):
    owner_id: str = field(default="", name="ownerID")
    conditions: list[TrackedCondition] = []


class DNSZone(Object, kw_only=True):
    """A zone at a provider, and who may have names in it."""

    API_VERSION, PLURAL, NAMESPACED = API_VERSION, "dnszones", False

    spec: ZoneSpec
    status: ZoneStatus = ZoneStatus()

    @property
    def owner_id(self) -> str:
        return self.spec.owner_id or self.uid


class RecordSpec(Part):
    name: DomainName
    type: Annotated[str, one_of(*RECORD_TYPES), IMMUTABLE]
    # With none, it only holds the name.
    values: Annotated[list[Annotated[str, schema(maxLength=2048)]], schema(maxItems=1000)]
    ttl: Annotated[int, schema(minimum=1, maximum=604800, default=60)] = 60


class RecordStatus(Part):
    zone: str = ""  # the DNSZone in which it holds its name
    conditions: list[TrackedCondition] = []


class DNSRecord(Object, kw_only=True):
    """A name that is kept true at its zone's provider."""

    API_VERSION, PLURAL = API_VERSION, "dnsrecords"

    spec: RecordSpec
    status: RecordStatus = RecordStatus()
