"""Names and values, between how users write them and how zones do. Pure."""

import ipaddress
import re

import dns.exception
import dns.name
import dns.rdata
from dns.rdataclass import IN
from dns.rdatatype import RdataType
from dns.rdtypes.ANY.TXT import TXT

_NAME = re.compile(r"(\*\.)?[-a-z0-9_]+(\.[-a-z0-9_]+)*")
_LONGEST_STRING = 255


def plain_name(text: str) -> str:
    """In lower case and Punycode, without the dot at the end."""
    try:
        name = dns.name.from_text(text.strip()).to_text(omit_final_dot=True).lower()
    except (dns.exception.DNSException, UnicodeError):
        name = ""
    if not _NAME.fullmatch(name):
        raise ValueError(f"{text[:80]!r} is no DNS name like web.example.com")
    return name


def plain_value(kind: str, text: str) -> str:
    if kind == "CNAME":
        return plain_name(text)
    if kind == "TXT":
        return text
    try:
        family = ipaddress.IPv4Address if kind == "A" else ipaddress.IPv6Address
        return str(family(text.strip().replace("%", "?")))
    except ValueError:
        raise ValueError(f"{text[:60]!r} is no IPv{4 if kind == 'A' else 6} address") from None


def to_text(kind: str, value: str) -> str:
    """As a zone file has it."""
    if kind == "CNAME":
        return value + "."
    if kind != "TXT":
        return value
    data = value.encode()
    pieces = [data[n : n + _LONGEST_STRING] for n in range(0, len(data) or 1, _LONGEST_STRING)]
    return TXT(IN, RdataType.TXT, pieces).to_text()


def from_text(kind: str, data: dns.rdata.Rdata | str) -> str:
    """What is not ours may be anything, and is then taken as it is."""
    try:
        if kind == "TXT":
            parsed = (
                dns.rdata.from_text(IN, kind, data)
                if isinstance(data, str) and data.startswith('"')
                else data
            )
            return b"".join(parsed.strings).decode() if isinstance(parsed, TXT) else str(data)
        return plain_value(kind, str(data))
    except (ValueError, dns.exception.DNSException):
        return str(data)
