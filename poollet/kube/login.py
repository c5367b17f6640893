"""What a request shows the API server to prove who we are."""

import ssl
from typing import NamedTuple


class Proof(NamedTuple):
    """What one request shows."""

    tls: ssl.SSLContext  # it may hold a client certificate
    authorization: str = ""


class Pem(NamedTuple):
    """For another program that is to show the same certificate."""

    authority: bytes
    certificate: bytes
    key: bytes


class Login:
    """A proof that never changes. Subclasses renew theirs."""

    def __init__(self, proof: Proof) -> None:
        self._proof = proof

    async def proof(self) -> Proof:
        """Raises `ApiError` when there is none, so that no request goes out without one."""
        return self._proof

    def refused(self, proof: Proof) -> None:
        """The API server did not accept it."""
