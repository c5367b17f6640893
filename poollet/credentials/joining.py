"""Joining a host to a cluster, by a bootstrap token and the hash of the cluster's authority."""

import asyncio
import contextlib
import datetime
import hashlib
import re
import secrets
import ssl
import string
from base64 import b64decode
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from poollet.api.compute import BOOTSTRAP_GROUP, POOL_USER_PREFIX, only_for_pool
from poollet.api.core import Secret
from poollet.api.meta import Key, timestamp
from poollet.base.errors import Fatal, Transient
from poollet.base.files import write_file
from poollet.base.pki import PEM
from poollet.base.tasks import in_thread
from poollet.credentials.cluster_info import ClusterInfo
from poollet.credentials.connect import connect_with, load_credentials
from poollet.credentials.identity import FileShelf, PoolIdentity
from poollet.credentials.kubeconfig import (
    cluster_entry,
    current_entries,
    kubeconfig,
    self_contained,
)
from poollet.kube.client import Kube, named
from poollet.kube.errors import Denied, Unauthenticated
from poollet.kube.login import Login, RequestCredentials
from poollet.kube.transport import Credentials

_APPROVAL_DEADLINE = 60


def pin_of(authority: x509.Certificate) -> str:
    whole_key = serialization.PublicFormat.SubjectPublicKeyInfo
    key = authority.public_key().public_bytes(serialization.Encoding.DER, whole_key)
    return "sha256:" + hashlib.sha256(key).hexdigest()


async def create_token(kube: Kube, lifetime: float, pool_name: str) -> tuple[str, Secret]:
    """Gives it, and the Secret that ends with it."""
    letters = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(22))
    ends = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=lifetime)
    groups = [BOOTSTRAP_GROUP, *([only_for_pool(pool_name)] if pool_name else [])]
    data = {
        "description": f"joins {f'pool {pool_name}' if pool_name else 'new pools'} to the cluster",
        "token-id": letters[:6],
        "token-secret": letters[6:],
        "expiration": timestamp(ends),
        "usage-bootstrap-authentication": "true",
        "auth-extra-groups": ",".join(groups),
    }
    secret = await kube.create(
        Secret(
            metadata=named(Key("kube-system", f"bootstrap-token-{letters[:6]}")),
            type="bootstrap.kubernetes.io/token",
            data={key: value.encode() for key, value in data.items()},
        )
    )
    return f"{letters[:6]}.{letters[6:]}", secret


async def pinned_cluster(server: str, pin: str, ca_file: Path | None) -> dict[str, Any]:
    """A kubeconfig's entry for the cluster whose authority has that hash."""
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", pin):
        raise Fatal("--ca-hash is mistyped: it is sha256: and 64 hexadecimal digits")
    if not server.startswith("https://"):
        raise Fatal(f"the server {server[:80]!r} must start with https://")
    offered = await in_thread(ca_file.read_bytes) if ca_file else await _offered_authorities(server)
    return cluster_entry(server, _pinned(offered, pin, server))


@contextlib.asynccontextmanager
async def connect_by_token(cluster: dict[str, Any], token: str) -> AsyncIterator[Kube]:
    if not re.fullmatch(r"[a-z0-9]{6}\.[a-z0-9]{16}", token):
        raise Fatal("the token is mistyped: it has 6 letters or digits, a dot, and 16 more")
    async with connect_with(await load_credentials(kubeconfig(cluster, {"token": token}))) as kube:
        try:
            yield kube
        except Unauthenticated:
            raise Fatal(
                "the token is wrong or has expired: `poollet token create` makes one"
            ) from None


async def join(cluster: dict[str, Any], token: str, pool_name: str, stored: Path) -> None:
    """Stores nothing before it has the pool's certificate."""
    async with connect_by_token(cluster, token) as kube:
        try:
            async with asyncio.timeout(_APPROVAL_DEADLINE):
                await PoolIdentity(pool_name, FileShelf(stored), None).obtain(kube, cluster)
        except TimeoutError:
            raise Transient(
                "nothing approved the request: does `poollet controller` run?"
            ) from None


def knows(stored: Path, cluster: dict[str, Any]) -> bool:
    """Whether that is the cluster which the host has joined."""
    known, _ = current_entries(self_contained(stored.read_bytes(), stored.parent))
    return bool(known.get("certificate-authority-data") == cluster["certificate-authority-data"])


def redirect(stored: Path, cluster: dict[str, Any]) -> bool:
    """Gives a joined host its cluster's new address. False if it is not new."""
    known, user = current_entries(self_contained(stored.read_bytes(), stored.parent))
    if known["server"] == cluster["server"]:
        return False
    write_file(stored, yaml.safe_dump(kubeconfig(cluster, user)).encode())
    return True


def joined_as(stored: Path) -> str:
    """The name of the pool, from the certificate that `join` has stored."""
    try:
        user = yaml.safe_load(stored.read_bytes())["users"][0]["user"]
        subject = x509.load_pem_x509_certificate(b64decode(user["client-certificate-data"])).subject
    except (LookupError, TypeError, ValueError, yaml.YAMLError):
        raise Fatal(f"{stored} is damaged: remove it, and join anew") from None
    names = subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return str(names[0].value).removeprefix(POOL_USER_PREFIX)


async def _offered_authorities(server: str) -> bytes:
    """The server is not trusted yet, so it is shown no token."""
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname = False
    unchecked.verify_mode = ssl.CERT_NONE
    async with connect_with(
        Credentials(server.rstrip("/"), Login(RequestCredentials(unchecked)))
    ) as kube:
        with contextlib.suppress(Denied):
            if authorities := (await ClusterInfo.read(kube)).authorities:
                return authorities
    raise Fatal(f"{server} does not show its authority to strangers: bring it, by --ca-file")


def _pinned(offered: bytes, pin: str, server: str) -> bytes:
    with contextlib.suppress(ValueError):
        for authority in x509.load_pem_x509_certificates(offered):
            if pin_of(authority) == pin:
                return authority.public_bytes(PEM)
    raise Fatal(f"the authority of {server} does not match --ca-hash, so the token was not sent")
