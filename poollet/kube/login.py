"""What a request shows the API server to prove who we are."""

import ssl
from typing import NamedTuple


class RequestCredentials(NamedTuple):
    """What one request shows."""

    tls: ssl.SSLContext  # it may hold a client certificate
    authorization: str = ""


class Pem(NamedTuple):
    """For another program that is to show the same certificate."""

    authority: bytes
    certificate: bytes
    key: bytes


class Login:
    """Credentials that never change. Subclasses renew theirs."""

    def __init__(self, shown: RequestCredentials) -> None:
        self._credentials = shown

    async def credentials(self) -> RequestCredentials:
        """Raises `ApiError` when there is none, so that no request goes out without one."""
        return self._credentials

    def refused(self, shown: RequestCredentials) -> None:
        """The API server did not accept it."""
