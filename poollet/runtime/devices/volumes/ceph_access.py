"""How a Ceph image is reached, from what a Volume says."""

import base64
import binascii
import contextlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple, Self

from iri.service import Invalid
from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.model.validation import quoted, require

_WORD = r"\w[-\w.]{0,127}"
_IMAGE = re.compile(rf"{_WORD}/{_WORD}", re.ASCII)
_USER = re.compile(_WORD, re.ASCII)
_MONITOR = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|(\w[-\w.]*))(?::(\d{1,5}))?", re.ASCII)
_DEFAULT_PORT = "6789"
_MAX_MONITORS = 32


class Access(NamedTuple):
    image: str
    monitors: list[tuple[str, str]]
    user: str
    key: bytes
    passphrase: bytes | None

    def __repr__(self) -> str:
        return self.image

    @classmethod
    def of(cls, connection: iri.VolumeConnection) -> Self:
        image = connection.attributes.get("image", "")
        require(_IMAGE.fullmatch(image), f"its attribute image is {quoted(image)}, not POOL/NAME")
        monitors = []
        for text in connection.attributes.get("monitors", "").strip(", \n").split(","):
            match = _MONITOR.fullmatch(text.strip())
            if not match:
                raise Invalid(f"its monitor {quoted(text)} is not HOST:PORT or [IPV6]:PORT")
            monitors.append((match[1] or match[2], match[3] or _DEFAULT_PORT))
        require(len(monitors) <= _MAX_MONITORS, f"it has over {_MAX_MONITORS} monitors")
        # A Secret made from a file ends in a newline.
        user = connection.secret_data.get("userID", b"").decode(errors="replace").strip()
        require(not user or _USER.fullmatch(user), "the userID in its Secret is malformed")
        try:
            key = base64.b64decode(
                connection.secret_data.get("userKey", b"").strip(), validate=True
            )
        except binascii.Error:
            raise Invalid("the userKey in its Secret is not base64 text") from None
        return cls(image, monitors, user, key, connection.encryption_data.get("encryptionKey"))

    def lacks(self, connection: iri.VolumeConnection) -> str:
        if connection.secret_data and not (self.user and self.key):
            return "its Secret needs both userID and userKey"
        if connection.encryption_data and not self.passphrase:
            return "its encryption Secret has no encryptionKey"
        return ""


@contextlib.contextmanager
def in_memory(secret: bytes) -> Iterator[int]:
    """A file descriptor with the secret as base64, so that it is never on disk, nor in argv."""
    with open(os.memfd_create("secret"), "wb", buffering=0) as file:
        file.write(base64.b64encode(secret))
        yield file.fileno()
