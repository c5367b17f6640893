"""Makes a cluster ready for a new host, and words the line that joins it."""

import shlex
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509

from poollet.api.core import ConfigMap
from poollet.api.meta import DNS_NAME
from poollet.base.errors import Fatal
from poollet.base.pki import PEM
from poollet.credentials.connect import connect
from poollet.credentials.joining import (
    CLUSTER_INFO,
    cluster_info,
    create_token,
    pin_of,
    read_cluster_info,
)
from poollet.kube.client import Kube
from poollet.manifests.rbac import allow, granted, group


async def invitation(kubeconfig: Path | None, server: str, pool: str, lifetime: float) -> str:
    if pool and not DNS_NAME.fullmatch(pool):
        raise Fatal(f"--for {pool!r}: use lower-case letters, digits, - and .")
    if server and not server.startswith("https://"):
        raise Fatal("--server must start with https://")
    async with connect(kubeconfig) as kube:
        credentials = kube.transport.credentials
        public, published = read_cluster_info(await kube.get(ConfigMap, CLUSTER_INFO))
        own = (await credentials.login.credentials()).tls.get_ca_certs(binary_form=True)
        if not server:
            server = public or credentials.server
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
            await publish_authority(kube, server, authority.public_bytes(PEM))
        token = await create_token(kube, lifetime, pool)
    command = ["poollet", "join", server, "--ca-hash", pin_of(authority)]
    if pool:
        command += ["--pool-name", pool]
    # echo is the shell's own, so the token shows in no process's arguments.
    return f"echo {token} | {shlex.join(command)}"


async def publish_authority(kube: Kube, server: str, authority: bytes) -> None:
    may_read = allow("get", ConfigMap, resourceNames=[CLUSTER_INFO.name])
    strangers = [group("system:unauthenticated")]
    rights = granted("poollet-cluster-info", [may_read], strangers, CLUSTER_INFO.namespace)
    await kube.install(rights, "poollet")
    await kube.apply(cluster_info(server, authority), "poollet")
