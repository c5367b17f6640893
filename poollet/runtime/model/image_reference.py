"""The name of an image."""

import re
from typing import NamedTuple, Self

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
# Docker Hub's names. Only the last is a registry.
DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")


class Reference(NamedTuple):
    registry: str  # empty for an image that can only have been imported
    repository: str
    tag: str
    digest: str

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _REFERENCE.fullmatch(text) if len(text) <= _MAX_LENGTH else None
        if not match:
            raise Invalid(f"{text[:80]!r} is no image name: use REGISTRY/NAME:TAG, in lower case")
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
