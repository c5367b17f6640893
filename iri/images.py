"""The name of an image: in a registry, imported on a host, or a URL."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self
from urllib.parse import unquote

from iri.service import Invalid

DIGEST = r"sha256:[0-9a-f]{64}"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST = r"(?:localhost|[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+|\[[0-9a-fA-F:]+\]|[A-Za-z0-9-]+(?=:\d))"
_REFERENCE = re.compile(
    rf"(?:(?P<registry>{_HOST}(?::\d{{1,5}})?)/)?(?P<repository>{_PART}(?:/{_PART})*)"
    rf"(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>{DIGEST}))?",
    re.ASCII,
)
_MAX_LENGTH = 512
LONGEST_URL = 4096  # a signed one of S3 has up to 2,000 characters
_URL = re.compile(
    r"https?://(?:[-\w.]+|\[[0-9a-f:.]+\])(?::\d{1,5})?(?:[/?][^\s\x00-\x1f\x7f]*)?", re.IGNORECASE
)
_CHECKSUM = re.compile(r"(sha256|sha512)[=:]([0-9a-f]+)")
_HEX_DIGITS = {"sha256": 64, "sha512": 128}
# Docker Hub's names. Only the last is a registry.
DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")


class Reference(NamedTuple):
    """An image in a registry, by tag or by digest."""

    registry: str  # empty for an image that can only have been imported
    repository: str
    tag: str
    digest: str

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _REFERENCE.fullmatch(text) if len(text) <= _MAX_LENGTH else None
        if not match:
            raise Invalid(
                f"{shown(text)[:80]!r} is no image name: "
                "use a URL, or REGISTRY/NAME:TAG in lower case"
            )
        registry, repository, tag, digest = match.groups("")
        return cls(registry, repository, "" if digest else tag or "latest", digest)

    @property
    def host(self) -> str:
        """Where its registry is."""
        return DOCKER_HUB[-1] if self.registry in DOCKER_HUB else self.registry

    @property
    def path(self) -> str:
        """Its repository's name there."""
        if self.registry in DOCKER_HUB and "/" not in self.repository:
            return f"library/{self.repository}"
        return self.repository

    def __str__(self) -> str:
        name = f"{self.registry}/{self.repository}" if self.registry else self.repository
        return f"{name}@{self.digest}" if self.digest else f"{name}:{self.tag}"


class Url(NamedTuple):
    """A disk or an ISO on a web server. `#sha256=HEX` or `#sha512=HEX` may follow its address."""

    address: str
    algorithm: str = ""
    checksum: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        address, _, fragment = text.partition("#")
        if len(text) > LONGEST_URL or not _URL.fullmatch(address):
            raise Invalid(
                f"an image's URL has at most {LONGEST_URL:,} characters, a host, "
                "and neither a space nor a password"
            )
        if not fragment:
            return cls(address)
        checksum = _CHECKSUM.fullmatch(fragment.lower())
        if not checksum or len(checksum[2]) != _HEX_DIGITS[checksum[1]]:
            raise Invalid(
                "after an image's URL, write #sha256= and 64 hexadecimal digits, "
                "or #sha512= and 128"
            )
        return cls(address, checksum[1], checksum[2])

    def __str__(self) -> str:
        if self.checksum:
            return f"{self.address}#{self.algorithm}={self.checksum}"
        return self.address


ImageName = Reference | Url


def parse_image(text: str) -> ImageName:
    if text.lower().startswith(("http://", "https://")):
        return Url.parse(text)
    return Reference.parse(text)


def is_imported(name: ImageName) -> bool:
    """Whether a host has the image only if it was imported there."""
    return isinstance(name, Reference) and not name.registry


def is_shared(name: ImageName, patterns: Iterable[str]) -> bool:
    """A pattern is a name, which stands for all its tags, or the start of names and then a `*`."""
    if isinstance(name, Url):
        spellings = {str(name), name.address}
        if re.search(r"\.\.|\\", unquote(name.address.partition("?")[0])):  # a way out of a folder
            patterns = [each for each in patterns if each == "*" or not each.endswith("*")]
    else:
        spellings = {str(name), f"{name.registry}/{name.repository}".removeprefix("/")}
    return any(
        str(name).startswith(each[:-1]) if each.endswith("*") else each in spellings
        for each in patterns
    )


def shown(text: str) -> str:
    """An image's name, without what may be a secret."""
    return text.partition("?")[0].partition("#")[0]
