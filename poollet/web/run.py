"""poollet ui: for oneself on loopback, for a team over TLS, and links that sign one in there."""

import html
import ipaddress
import re
import tempfile
import webbrowser
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from cryptography import x509

from poollet.api.meta import label_value
from poollet.api.rights import RBAC
from poollet.base.errors import Fatal, describe
from poollet.base.options import Endpoint
from poollet.base.tasks import forever, in_thread, start_thread
from poollet.base.tls import client_context
from poollet.client.session import Session
from poollet.client.tenants import account_token
from poollet.credentials.current_context import current_context, read_sources
from poollet.kube.errors import Forbidden
from poollet.manifests.build import resource
from poollet.manifests.rbac import account
from poollet.serving.tls import ServingTls
from poollet.web.logins import Logins, user_name
from poollet.web.server import console

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_OPERATORS_NAMESPACE = "kube-system"
_OPERATORS_TOKEN_LASTS = 12 * 3600  # seconds


async def serve_for_oneself(kubeconfig: str, port: int, *, opens_browser: bool) -> None:
    logins = Logins()
    async with console(logins, Endpoint(_LOOPBACK[0], port), _LOOPBACK.__contains__) as address:
        url = f"http://{address}/#link={logins.link_to(await logins.by_kubeconfig(kubeconfig))}"
        print(url, flush=True)
        # By way of a file, since anyone can read a browser's command line.
        with tempfile.NamedTemporaryFile("w", suffix=".html") as page:
            if opens_browser:
                print(f'<meta http-equiv="refresh" content="0;{html.escape(url)}">', file=page)
                page.flush()
                start_thread(lambda: webbrowser.open(Path(page.name).as_uri()))
            await forever()


async def serve_for_a_team(
    kubeconfig: str, address: Endpoint, certificate: Path, key: Path
) -> None:
    """Of the kubeconfig it takes the server and the authority, and no credentials."""
    cluster = current_context(await in_thread(read_sources, kubeconfig)).cluster
    tls = ServingTls(certificate, key, None)
    logins = Logins(msgspec.to_builtins(cluster))
    async with console(logins, address, lambda name: _is_in(tls, name), tls.context) as bound:
        print(f"https://{bound}/", flush=True)
        await tls.follow_files()


async def link_for(session: Session, url: str) -> str:
    """The token goes only to a server whose authority is the cluster's, or one of the system's."""
    if not url.startswith("https://"):
        raise Fatal("--link takes the console's URL, which starts with https://")
    url = url.rstrip("/")
    credentials = session.kube.transport.credentials
    kind, _, token = (await credentials.login.credentials()).authorization.partition(" ")
    if credentials.impersonation:
        raise Fatal("a link can't carry the user that this kubeconfig acts as")
    if kind != "Bearer":
        token = await _operators_token(session)
    tls = client_context()
    if credentials.pem and credentials.pem.authority:
        tls.load_verify_locations(cadata=credentials.pem.authority.decode())
    how: dict[str, Any] = {"json": {"token": token}, "ssl": tls, "allow_redirects": False}
    try:
        async with aiohttp.ClientSession() as http, http.post(f"{url}/api/links", **how) as reply:
            if reply.status != 200:
                raise Fatal(f"{url} refuses: {(await reply.text())[:300]}")
            return f"{url}/#link={(await reply.json())['link']}"
    except aiohttp.ClientError as error:
        raise Fatal(f"{url} can't be reached: {describe(error)}") from None


async def _operators_token(session: Session) -> str:
    """A certificate can't be handed over. Kubernetes lets nobody grant more than they have."""
    user = "-".join(re.findall("[a-z0-9]+", (await user_name(session.kube)).lower()))
    name = f"poollet-console-{label_value(user)}"
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"}
    subjects = [account(name, _OPERATORS_NAMESPACE)]
    objects = [
        resource(f"{RBAC}/v1", "ClusterRoleBinding", name, roleRef=role, subjects=subjects),
        resource("v1", "ServiceAccount", name, _OPERATORS_NAMESPACE),
    ]
    try:
        await session.kube.install(objects, "poollet")
    except Forbidden:
        raise Fatal(
            "this kubeconfig has no token, and is no administrator's: use `poollet ui`"
        ) from None
    token, _ = await account_token(session, _OPERATORS_NAMESPACE, name, _OPERATORS_TOKEN_LASTS)
    return token


def _is_in(tls: ServingTls, name: str) -> bool:
    """Whether the certificate is for that name."""
    certificate = x509.load_pem_x509_certificate(tls.certificate_pem.encode())
    own = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    try:
        return ipaddress.ip_address(name) in own.get_values_for_type(x509.IPAddress)
    except ValueError:
        names = {each.lower() for each in own.get_values_for_type(x509.DNSName)}
        return bool(names & {name, f"*.{name.partition('.')[2]}"})
