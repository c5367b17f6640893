"""A client certificate for the pool: asked for by a CSR, stored, and renewed before it ends."""

import asyncio
import base64
import contextlib
import datetime
import random
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import structlog
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from poollet.api.compute import POOL_USER_PREFIX, POOLS_GROUP
from poollet.api.core import (
    CLIENT_SIGNER,
    CLIENT_USAGES,
    CertificateSigningRequest,
    CsrSpec,
    Secret,
)
from poollet.api.meta import Key, ObjectMeta
from poollet.base.errors import Fatal, Transient
from poollet.base.files import PRIVATE, make_dir, write_file
from poollet.base.pki import PEM, key_pem, new_key, subject
from poollet.base.retries import Backoff, keep_trying
from poollet.base.tasks import in_thread
from poollet.credentials.connect import connect, load_credentials
from poollet.credentials.current_context import BadKubeconfig
from poollet.credentials.kubeconfig import (
    certificate_user,
    current_entries,
    kubeconfig,
    self_contained,
    with_servers,
)
from poollet.kube.client import Kube, Scope, named
from poollet.kube.informer import watching

T = TypeVar("T")
log = structlog.get_logger()

_SECRET_KEY = "kubeconfig"
_LONGEST_WAIT_FOR_APPROVAL = 900


class Shelf(Protocol):
    """Where the kubeconfig with the certificate is kept."""

    async def load(self) -> dict[str, Any] | None: ...

    async def store(self, content: bytes) -> None: ...


@dataclass
class FileShelf:
    """Keeps the pool's kubeconfig in a file."""

    path: Path

    async def load(self) -> dict[str, Any] | None:
        try:
            content = await in_thread(self.path.read_bytes)
        except FileNotFoundError:
            return None
        return await in_thread(_parsed, content, self.path.parent)

    async def store(self, content: bytes) -> None:
        await in_thread(make_dir, self.path.parent, PRIVATE)
        await in_thread(write_file, self.path, content)


@dataclass
class SecretShelf:
    """It is reached with the credentials that the process has anyway, such as its pod's."""

    key: Key

    async def load(self) -> dict[str, Any] | None:
        async with connect() as kube:
            secret = await kube.get(Secret, self.key)
        return _parsed(secret.data.get(_SECRET_KEY, b""), Path("/")) if secret else None

    async def store(self, content: bytes) -> None:
        async with connect() as kube:
            await kube.apply(Secret(metadata=named(self.key), data={_SECRET_KEY: content}))


@dataclass
class PoolIdentity:
    """Gets the pool's certificate, and rotates it."""

    pool_name: str
    shelf: Shelf
    bootstrap: Path | None
    _stored: dict[str, Any] | None = None

    async def ensure(self) -> dict[str, Any]:
        """Gives a kubeconfig that works, however long the API or the approval takes."""
        return await _persistently(self._load_or_bootstrap, "waiting for a client certificate")

    async def rotate(self, kube: Kube) -> None:
        """Renews at 70 to 90 percent of the certificate's life. Open watches carry on."""
        share_left = random.uniform(0.1, 0.3)
        while True:
            assert self._stored
            if _life_left(self._stored) > share_left:
                # In short naps, since the clock may jump.
                await asyncio.sleep(min(60, _lifetime(self._stored) / 100))
            else:
                await _persistently(lambda: self._renew(kube), "can't renew the client certificate")

    async def remember(self, servers: Sequence[str]) -> None:
        """Stores the cluster's API servers, for a start while the first is away."""
        assert self._stored
        cluster, user = current_entries(self._stored)
        self._stored = kubeconfig(with_servers(cluster, servers), user)
        await self.shelf.store(yaml.safe_dump(self._stored).encode())

    async def _load_or_bootstrap(self) -> dict[str, Any]:
        self._stored = self._stored or await self.shelf.load()
        if self._stored and not self._needs_bootstrap(self._stored):
            return self._stored
        if not self.bootstrap:
            raise Fatal("there is no stored kubeconfig yet: give --bootstrap-kubeconfig")
        async with connect(self.bootstrap) as kube:
            given = await FileShelf(self.bootstrap).load()
            if not given:
                raise Fatal(f"{self.bootstrap} has no usable current context")
            cluster, _ = current_entries(given)
            await self.obtain(kube, cluster)
        assert self._stored
        return self._stored

    async def _renew(self, kube: Kube) -> None:
        assert self._stored
        if not self._needs_bootstrap(self._stored):
            cluster, _ = current_entries(self._stored)
            await self.obtain(kube, cluster)
        kube.transport.credentials = await load_credentials(await self.ensure())

    def _needs_bootstrap(self, stored: dict[str, Any]) -> bool:
        """Whether its certificate has expired, and there is a way to a new one."""
        return self.bootstrap is not None and _life_left(stored) <= 0

    async def obtain(self, kube: Kube, cluster: dict[str, Any]) -> None:
        key = new_key()
        name = subject(POOL_USER_PREFIX + self.pool_name, POOLS_GROUP)
        request = x509.CertificateSigningRequestBuilder(name).sign(key, hashes.SHA256())
        spec = CsrSpec(
            request=request.public_bytes(PEM),
            signer_name=CLIENT_SIGNER,
            usages=CLIENT_USAGES,
        )
        metadata = ObjectMeta(name=f"machinepool-{self.pool_name[:200]}-{secrets.token_hex(4)}")
        sent = await kube.create(CertificateSigningRequest(metadata=metadata, spec=spec))
        log.info("asked for a client certificate, which must be approved", csr=sent.name)
        stored = kubeconfig(cluster, certificate_user(await _issued(kube, sent), key_pem(key)))
        try:
            await self.shelf.store(yaml.safe_dump(stored).encode())
        except OSError as error:
            raise Fatal(f"the new kubeconfig can't be stored: {error}") from None
        self._stored = stored
        log.info("got a client certificate")


async def _persistently(work: Callable[[], Awaitable[T]], meanwhile: str) -> T:
    backoff = Backoff(first=0.5, longest=60, longest_if_lasting=60)

    def backoff_after(error: Transient) -> float:
        log.warning(meanwhile, cause=str(error))
        return backoff.backoff_after(error)

    return await keep_trying(work, Transient, backoff_after)


async def _issued(kube: Kube, sent: CertificateSigningRequest) -> bytes:
    changed = asyncio.Event()
    only = Scope.only(sent.key)
    with contextlib.suppress(TimeoutError):
        async with (
            asyncio.timeout(_LONGEST_WAIT_FOR_APPROVAL),
            watching(kube, CertificateSigningRequest, lambda _: changed.set(), only) as requests,
        ):
            while now := requests.get(sent.key):
                if now.status.certificate:
                    return now.status.certificate
                for each in now.status.conditions:
                    if each.type in ("Denied", "Failed"):
                        raise Transient(f"{sent} is {each.type}: {each.message or each.reason}")
                changed.clear()
                await changed.wait()
    raise Transient(f"{sent} was not approved")


def _parsed(content: bytes, folder: Path) -> dict[str, Any] | None:
    with contextlib.suppress(BadKubeconfig, FileNotFoundError):
        return self_contained(content, folder)
    return None


def _certificate(stored: dict[str, Any]) -> x509.Certificate | None:
    data = current_entries(stored)[1].get("client-certificate-data")
    return x509.load_pem_x509_certificate(base64.b64decode(data)) if data else None


def _lifetime(stored: dict[str, Any]) -> float:
    certificate = _certificate(stored)
    if not certificate:
        return float("inf")
    # The signer dates a certificate five minutes back, which is none of its useful life.
    whole = (certificate.not_valid_after_utc - certificate.not_valid_before_utc).total_seconds()
    return whole - 300 if whole > 300 else whole


def _life_left(stored: dict[str, Any]) -> float:
    """As a share. Credentials other than a certificate of ours are not ours to renew."""
    certificate = _certificate(stored)
    if not certificate:
        return 1
    left = certificate.not_valid_after_utc - datetime.datetime.now(datetime.UTC)
    return left.total_seconds() / _lifetime(stored)
