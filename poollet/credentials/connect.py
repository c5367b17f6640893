"""From a kubeconfig to a connection."""

import base64
import contextlib
import os
import ssl
import urllib.parse
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from poollet.base.errors import Fatal, describe
from poollet.base.options import Endpoint
from poollet.base.tasks import in_thread
from poollet.base.tls import client_context
from poollet.credentials.current_context import (
    BadKubeconfig,
    CurrentContext,
    Source,
    User,
    current_context,
    read_sources,
)
from poollet.credentials.exec_plugin import ExecPlugin
from poollet.credentials.kubeconfig import cluster_entry, kubeconfig, servers_in
from poollet.credentials.kubeconfig import kubeconfig as kubeconfig_of
from poollet.credentials.logins import Delegated, TokenFile, bearer, proxy_for, tls_for
from poollet.credentials.oidc import Oidc
from poollet.kube.client import Kube
from poollet.kube.login import Login, Pem, RequestCredentials
from poollet.kube.transport import Credentials, Transport

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")  # in a pod


@contextlib.asynccontextmanager
async def connect(kubeconfig: str | Path | None = None) -> AsyncIterator[Kube]:
    """Without a path, it tries $KUBECONFIG, the pod's own credentials, then ~/.kube/config."""
    async with connect_with(await load_credentials(kubeconfig)) as kube:
        yield kube


@contextlib.asynccontextmanager
async def connect_with(credentials: Credentials) -> AsyncIterator[Kube]:
    async with contextlib.aclosing(Transport(credentials)) as transport:
        yield Kube(transport)


async def load_credentials(source: str | Path | dict[str, Any] | None) -> Credentials:
    """From a kubeconfig, given by its path or its content."""
    return await in_thread(_read_credentials, source)


def _read_credentials(source: str | Path | dict[str, Any] | None) -> Credentials:
    source = source or os.environ.get("KUBECONFIG")
    if not source and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _pods_own()
    if not source:
        source = Path.home() / ".kube/config"
        if not os.path.exists(source):
            raise Fatal("there is no kubeconfig: give --kubeconfig, or --standalone to run alone")
    name = "the credentials" if isinstance(source, dict) else f"kubeconfig {source}"
    try:
        if isinstance(source, dict):
            context = current_context([Source(source, Path.cwd())])
        else:
            context = current_context(read_sources(str(source)))
        login = _login_of(context)
    except OSError as error:
        raise Fatal(f"{name} can't be used: {error.filename}: {error.strerror}") from None
    except BadKubeconfig as error:
        raise Fatal(f"{name} can't be used: {error}") from None
    cluster = context.cluster
    proxy = cluster.proxy_url or proxy_for(cluster.server)
    if proxy and proxy.startswith("socks"):
        raise Fatal(f"{name} can't be used: its proxy speaks SOCKS, and poollet only HTTP")
    return Credentials(
        cluster.server.rstrip("/"),
        login,
        server_name=cluster.tls_server_name or None,
        proxy=proxy,
        impersonation=_impersonation(context.user),
        namespace=context.namespace or "default",
        other_servers=tuple(servers_in(cluster.extensions)),
        pem=Pem(
            base64.b64decode(cluster.certificate_authority_data),
            base64.b64decode(context.user.client_certificate_data),
            base64.b64decode(context.user.client_key_data),
        ),
    )


def _login_of(context: CurrentContext) -> Login:
    cluster, user, _ = context
    try:
        certificate = base64.b64decode(user.client_certificate_data)
        key = base64.b64decode(user.client_key_data)
    except ValueError:
        raise BadKubeconfig("its client certificate or key is not base64") from None
    tls = tls_for(cluster, certificate, key)
    if user.token_file:
        try:
            return TokenFile(tls, Path(user.token_file))
        except (OSError, BadKubeconfig):
            if not user.token:
                raise
    if user.token:
        return Login(RequestCredentials(tls, bearer(user.token, "its token")))
    if user.username:
        pair = base64.b64encode(f"{user.username}:{user.password}".encode())
        return Login(RequestCredentials(tls, f"Basic {pair.decode()}"))
    if user.auth_provider:
        return _auth_provider(tls, cluster.server, user.auth_provider)
    if user.exec and not certificate:
        return ExecPlugin(user.exec, cluster)
    return Login(RequestCredentials(tls))


def _auth_provider(tls: ssl.SSLContext, server: str, provider: dict[str, Any]) -> Login:
    if provider.get("name") == "oidc":
        return Oidc(tls, provider.get("config", {}))
    if provider.get("name") != "gcp":
        raise BadKubeconfig("its auth-provider is neither oidc nor gcp: use an exec plug-in")

    from kubernetes.aio.client.configuration import Configuration  # large, and seldom needed
    from kubernetes.aio.config.kube_config import KubeConfigLoader

    loader = KubeConfigLoader(kubeconfig_of({"server": server}, {"auth-provider": provider}))
    settings = Configuration()

    async def authorization() -> str:
        await loader.load_and_set(settings)  # which renews a token that has expired
        return str(settings.api_key["BearerToken"])

    return Delegated(tls, authorization)


def pods_kubeconfig() -> dict[str, Any]:
    """The pod's own credentials, as a kubeconfig."""
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise Fatal("--bootstrap-as-node is for a pod, and this is none")
    cluster = cluster_entry(_pods_own().server, (SERVICE_ACCOUNT / "ca.crt").read_bytes())
    return kubeconfig(cluster, {"tokenFile": str(SERVICE_ACCOUNT / "token")})


def _pods_own() -> Credentials:
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "")
    try:
        if not port.isdecimal():
            raise BadKubeconfig("KUBERNETES_SERVICE_PORT is no port")
        authority = (SERVICE_ACCOUNT / "ca.crt").read_text("ascii", errors="ignore")
        if not authority:
            raise BadKubeconfig("its ca.crt is empty")
        login = TokenFile(client_context(authority), SERVICE_ACCOUNT / "token")
    except (OSError, BadKubeconfig) as error:
        raise Fatal(f"the pod's own credentials can't be used: {describe(error)}") from None
    server = f"https://{Endpoint(os.environ['KUBERNETES_SERVICE_HOST'], int(port))}"
    return Credentials(server, login, proxy=proxy_for(server))


def _impersonation(user: User) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        name = "Impersonate-Extra-" + urllib.parse.quote(key, safe="")
        headers += [(name, value) for value in values]
    return tuple((name, value) for name, value in headers if value)
