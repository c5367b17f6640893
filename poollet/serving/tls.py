"""Serving certificates: the operator's, else one of our own."""

import asyncio
import contextlib
import datetime
import ssl
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509

from poollet.base.errors import Fatal, describe
from poollet.base.pki import PEM, YEAR, Identity, host_name
from poollet.base.tasks import in_thread

RELOAD_PERIOD = 10


class ServingTls:
    """A server's TLS context, which follows its certificate's files."""

    def __init__(self, certificate: Path, key: Path, client_authorities: Path | None) -> None:
        self._files = certificate, key
        self._loaded = b""
        self.client_authorities = client_authorities
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            self._load()
        except (OSError, ValueError) as error:
            raise Fatal(
                f"{certificate} and {key.name} can't serve TLS: {describe(error)}"
            ) from None
        if client_authorities:
            try:
                self.context.load_verify_locations(client_authorities)
            except OSError as error:
                raise Fatal(f"--client-ca-file {client_authorities}: {describe(error)}") from None
            self.context.verify_mode = ssl.CERT_OPTIONAL

    @property
    def certificate_pem(self) -> str:
        return x509.load_pem_x509_certificate(self._loaded).public_bytes(PEM).decode()

    def trust(self, authorities: str) -> None:
        """Accepts client certificates under these too, from the next connection on."""
        self.context.load_verify_locations(cadata=authorities)
        self.context.verify_mode = ssl.CERT_OPTIONAL

    async def follow_files(self) -> None:
        while True:
            await asyncio.sleep(RELOAD_PERIOD)
            with contextlib.suppress(OSError, ValueError):  # one is written and the other not yet
                await in_thread(self._load)

    def _load(self) -> None:
        content = self._files[0].read_bytes()
        if content != self._loaded:
            # A pair that does not match would spoil the context that is in use.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                context.load_cert_chain(*self._files, password=b"")
            self._loaded = content


def own_certificate(path: Path, hosts: Sequence[str]) -> Path:
    """Kept over restarts, and made anew when the host's addresses change."""
    with contextlib.suppress(OSError, ValueError):
        known = Identity.load(path).certificate
        names = known.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        lasts = known.not_valid_after_utc - datetime.datetime.now(datetime.UTC) > 5 * YEAR
        if lasts and set(names) == set(map(host_name, hosts)):
            return path
    return (
        Identity.authority("poollet").issue("poollet", hosts=hosts, lifetime=10 * YEAR).save(path)
    )


def passing_tls(host: str) -> ServingTls:
    """With a certificate that lasts only as long as this process."""
    with tempfile.TemporaryDirectory() as folder:
        own = own_certificate(Path(folder, "serving.pem"), [host])
        return ServingTls(own, own, None)
