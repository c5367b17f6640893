"""Makes a cluster ready for a new host, and words the line that joins it."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from cryptography import x509

from poollet.api.core import ConfigMap
from poollet.api.meta import DNS_NAME
from poollet.base.errors import Fatal
from poollet.base.pki import PEM
from poollet.credentials.cluster_info import CLUSTER_INFO, ClusterInfo
from poollet.credentials.connect import connect
from poollet.credentials.joining import create_token, pin_of
from poollet.kube.client import Kube
from poollet.manifests.rbac import READ, allow, granted, group

if TYPE_CHECKING:
    from poollet.controlplane.joining import Offer


async def invitation(
    kubeconfig: Path | None, server: str, pool: str, lifetime: float, offer: "Offer | None" = None
) -> str:
    """With an offer, it is for a member of the control plane."""
    if pool and not DNS_NAME.fullmatch(pool):
        raise Fatal(f"--for {pool!r}: use lower-case letters, digits, - and .")
    if server and not server.startswith("https://"):
        raise Fatal("--server must start with https://")
    async with connect(kubeconfig) as kube:
        credentials = kube.transport.credentials
        public, published, servers, _ = await ClusterInfo.read(kube)
        ready = [each for each in servers if await kube.transport.is_ready(each)]
        own = (await credentials.login.credentials()).tls.get_ca_certs(binary_form=True)
        if not server:
            server = ready[0] if ready else public or credentials.server
            if urlsplit(server).hostname in ("127.0.0.1", "::1", "localhost"):
                raise Fatal(
                    f"no other host can reach {server}: give --server, "
                    "or run with --standalone-address 0.0.0.0:6443"
                )
        if not published and len(own) != 1:
            raise Fatal("the kubeconfig must name the one authority that the other host is to pin")
        authority = (
            x509.load_pem_x509_certificate(published)
            if published
            else x509.load_der_x509_certificate(own[0])
        )
        if not published:
            await let_all_read_cluster_info(kube)
            await ClusterInfo(server, authority.public_bytes(PEM)).publish(kube)
        token, secret = await create_token(kube, lifetime, pool)
        if offer:
            token += f".{await offer.deposit(kube, secret)}"
    command = ["poollet", "join", server, "--ca-hash", pin_of(authority)]
    if pool:
        command += ["--pool-name", pool]
    if offer:
        command.append("--control-plane")
    # echo is the shell's own, so the token shows in no process's arguments.
    return f"echo {token} | {shlex.join(command)}"


async def let_all_read_cluster_info(kube: Kube) -> None:
    may_read = allow(READ, ConfigMap, resourceNames=[CLUSTER_INFO.name])
    everyone = [group("system:unauthenticated"), group("system:authenticated")]
    rights = granted("poollet-cluster-info", [may_read], everyone, CLUSTER_INFO.namespace)
    await kube.install(rights, "poollet")
