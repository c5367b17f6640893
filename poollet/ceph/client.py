"""One user of one Ceph cluster. Its key is never on disk, nor on a command line."""

import base64
import binascii
import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

from iri.service import Invalid
from poollet.base.errors import Transient
from poollet.base.options import Endpoint
from poollet.base.programs import output_of

WORD = r"\w[-\w.]{0,127}"  # what may name a user, a pool or an image
_MONITOR = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|(\w[-\w.]*))(?::(\d{1,5}))?", re.ASCII)
_DEFAULT_PORT = 6789
_MAX_MONITORS = 32


class Client(NamedTuple):
    """Runs `ceph` and `rbd` as that user."""

    monitors: list[Endpoint]
    user: str
    key: bytes

    def __repr__(self) -> str:
        return f"client.{self.user}"

    @classmethod
    def of(cls, monitors: str, secret: Mapping[str, bytes]) -> Self:
        """Raises `Invalid` for what is malformed."""
        addresses = [_monitor(text.strip()) for text in monitors.strip(", \n").split(",")]
        if len(addresses) > _MAX_MONITORS:
            raise Invalid(f"it has over {_MAX_MONITORS} monitors")
        # A Secret made from a file ends in a newline.
        user = secret.get("userID", b"").decode(errors="replace").strip()
        if user and not re.fullmatch(WORD, user, re.ASCII):
            raise Invalid("the userID in its Secret is malformed")
        try:
            key = base64.b64decode(secret.get("userKey", b"").strip(), validate=True)
        except binascii.Error:
            raise Invalid("the userKey in its Secret is not base64 text") from None
        return cls(addresses, user, key)

    @property
    def monitor_list(self) -> str:
        return ",".join(map(str, self.monitors))

    @contextlib.contextmanager
    def command(self, program: str) -> Iterator[tuple[list[str], int]]:
        """The start of a command line for `rbd` or `ceph`, and the descriptor that it needs."""
        words = [program, "--conf", os.devnull, "--keyring", os.devnull, "-m", self.monitor_list]
        with in_memory(base64.b64encode(self.key)) as key:
            if self.user:
                words += ["--id", self.user, "--keyfile", f"/proc/self/fd/{key}"]
            yield words, key

    async def rbd(self, *arguments: str, about: str, given: bytes = b"", deadline: float) -> bytes:
        """`about` starts the message of a failure."""
        try:
            return await self.run("rbd", *arguments, given=given, deadline=deadline)
        except Transient as error:
            cause = str(error).rpartition("rbd: ")[2]  # less its progress, and librbd's log
            raise Transient(f"{about}: {cause}") from None

    async def run(
        self, program: str, *arguments: str, given: bytes = b"", deadline: float = 30
    ) -> bytes:
        with self.command(program) as (words, key):
            return await output_of(
                *words, *arguments, given=given, pass_fds=[key], deadline=deadline
            )


@contextlib.contextmanager
def in_memory(secret: bytes) -> Iterator[int]:
    """A file descriptor with the secret."""
    with open(os.memfd_create("secret"), "wb", buffering=0) as file:
        file.write(secret)
        yield file.fileno()


def _monitor(text: str) -> Endpoint:
    match = _MONITOR.fullmatch(text)
    if not match:
        raise Invalid(f"its monitor {text[:80]!r} is not HOST:PORT or [IPV6]:PORT")
    return Endpoint(match[1] or match[2], int(match[3] or _DEFAULT_PORT))
