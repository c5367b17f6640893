"""A kubeconfig means to poollet what it means to kubectl."""

import asyncio
import base64
import datetime
import http.server
import json
import ssl
import sys
import threading

import pytest
import yaml

from poollet.base.errors import Fatal
from poollet.base.pki import Identity, key_pem
from poollet.credentials.connect import connect, load_credentials
from poollet.credentials.kubeconfig import certificate_user, cluster_entry, kubeconfig
from poollet.kube.errors import ApiError, Denied
from tests.e2e.test_commands import kubectl
from tests.lab.certificates import authority_without_key_usage
from tests.lab.oidc import Issuer

# It prints the file `answer` beside it, and notes each run.
PLUGIN = f"""#!{sys.executable}
import os, pathlib, sys
folder = pathlib.Path(__file__).parent
with (folder / "runs").open("a") as runs:
    print(sys.argv[1], os.environ["GREETING"], os.environ["KUBERNETES_EXEC_INFO"], file=runs)
if not (folder / "answer").exists():
    sys.exit("the session has ended")
print((folder / "answer").read_text())
"""
VERSION = "client.authentication.k8s.io/v1"
EXEC = {
    "apiVersion": VERSION,
    "command": "./plugin",
    "args": ["get"],
    "env": [{"name": "GREETING", "value": "hello"}],
    "interactiveMode": "Never",
    "provideClusterInfo": True,
}


@pytest.fixture
def config(folder, cluster):
    """Writes a kubeconfig for the real API server."""
    (folder / "plugin").write_text(PLUGIN)
    (folder / "plugin").chmod(0o700)

    def write(user, **more):
        entry = cluster_entry(cluster.server, cluster.authority.certificate_pem) | more
        (folder / "config").write_text(yaml.safe_dump(kubeconfig(entry, user)))
        return folder / "config"

    return write


@pytest.fixture
def token(api):
    def of(account):
        api.put("ServiceAccount", account)
        return api.token(account)

    return of


def answer(folder, **status):
    credential = {"apiVersion": VERSION, "kind": "ExecCredential", "status": status}
    (folder / "answer").write_text(json.dumps(credential))


async def user_of(kube):
    return (await kube.review("authentication", "SelfSubjectReview", None))["userInfo"]


async def account_of(kube):
    return (await user_of(kube))["username"].rpartition(":")[2]


async def same_user_as_kubectl(path):
    theirs = json.loads(kubectl(path, "auth", "whoami", "-o", "json"))["status"]["userInfo"]
    async with connect(path) as kube:
        assert await user_of(kube) == theirs
    return theirs


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
async def test_a_token_file_may_end_in_a_newline(config, folder, token, ending):
    (folder / "token").write_bytes((token("filed") + ending).encode())
    user = await same_user_as_kubectl(config({"tokenFile": "token", "token": token("inline")}))
    assert user["username"].endswith(":filed")


async def test_a_missing_token_file_leaves_the_token(config, token):
    user = await same_user_as_kubectl(config({"tokenFile": "absent", "token": token("inline")}))
    assert user["username"].endswith(":inline")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
        lambda text: text + "---\n",
        lambda text: text.replace(yaml.safe_load(text)["current-context"], "2024-01-01"),
    ],
    ids=["tabs", "empty-second-document", "date-as-name"],
)
async def test_a_file_as_people_write_it(config, token, saved):
    path = config({"token": token("plain")})
    path.write_text(saved(path.read_text()))
    await same_user_as_kubectl(path)


async def test_a_plug_in_may_print_nulls_and_its_settings_be_empty(config, folder, token):
    answer(folder, token=token("nulls"), clientCertificateData=None)
    plugin = EXEC | {"interactiveMode": "", "env": [{"name": "GREETING"}]}
    async with connect(config({"exec": plugin})) as kube:
        assert await account_of(kube) == "nulls"


async def test_no_proxy_may_name_a_subnet(config, monkeypatch):
    path = config({}, server="https://192.0.2.1:6443")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    for subnet, proxy in (("192.0.2.0/24", None), ("192.0.3.0/24", "http://127.0.0.1:1")):
        monkeypatch.setenv("no_proxy", f"example.com, {subnet}")
        assert (await load_credentials(path)).proxy == proxy


async def test_a_token_file_is_read_again_once_its_token_is_refused(config, folder, token):
    (folder / "token").write_text("expired")
    async with connect(config({"tokenFile": "token"})) as kube:
        (folder / "token").write_text(token("renewed"))
        with pytest.raises(Denied):
            await user_of(kube)
        assert await account_of(kube) == "renewed"


async def test_as_acts_as_that_user(config, cluster):
    admin = cluster.authority.issue("admin", "system:masters")
    user = certificate_user(admin.certificate_pem, key_pem(admin.key))
    user |= {"as": "jo", "as-uid": "7", "as-groups": ["a", "b"]}
    user |= {"as-user-extra": {"example.com/reason": ["one", "two"]}}
    seen = await same_user_as_kubectl(config(user))
    assert (seen["username"], seen["groups"][:2]) == ("jo", ["a", "b"])
    assert seen["extra"] == {"example.com/reason": ["one", "two"]}


async def test_a_plug_in_is_run_as_kubectl_runs_it(config, folder, token, cluster):
    answer(folder, token=token("plugged"))
    user = await same_user_as_kubectl(config({"exec": EXEC}))
    assert user["username"].endswith(":plugged")
    theirs, *_, ours = (line.split(" ", 2) for line in (folder / "runs").read_text().splitlines())
    assert ours[:2] == theirs[:2] == ["get", "hello"]
    request, their_request = json.loads(ours[2]), json.loads(theirs[2])
    their_request["spec"]["cluster"].pop("config", None)
    assert request == their_request

    holder = cluster.authority.issue("holder")
    pair = {"clientCertificateData": holder.certificate_pem, "clientKeyData": key_pem(holder.key)}
    answer(folder, **{name: pem.decode() for name, pem in pair.items()})
    assert (await same_user_as_kubectl(folder / "config"))["username"] == "holder"


async def test_a_plug_in_renews_its_token_and_its_failure_sends_no_request(config, folder, token):
    past = (datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=1)).isoformat()
    async with connect(config({"exec": EXEC})) as kube:
        with pytest.raises(ApiError, match="plugin failed: the session has ended"):
            await user_of(kube)
        answer(folder, token=token("expiring"), expirationTimestamp=past)
        assert await account_of(kube) == "expiring"
        answer(folder, token="revoked")
        with pytest.raises(Denied):
            await user_of(kube)
        answer(folder, token=token("lasting"))
        assert await asyncio.gather(*(account_of(kube) for _ in range(5))) == ["lasting"] * 5
    assert len((folder / "runs").read_text().splitlines()) == 4


async def test_of_several_files_the_first_with_a_setting_wins(config, folder, token, monkeypatch):
    whole = yaml.safe_load(config({"token": token("second")}).read_text())
    whole["current-context"] = "another"
    (folder / "config").write_text(yaml.safe_dump(whole))
    first = {"current-context": "poollet", "clusters": None}
    first["users"] = [{"name": "poollet", "user": {"token": token("first")}}]
    (folder / "first").write_text(yaml.safe_dump(first))
    monkeypatch.setenv("KUBECONFIG", f"{folder}/missing:{folder}/first:{folder}/config")
    async with connect() as kube:
        assert await account_of(kube) == "first"


async def test_a_pod_uses_its_own_token_and_follows_its_renewal(
    cluster, token, folder, monkeypatch
):
    monkeypatch.setattr("poollet.credentials.connect.SERVICE_ACCOUNT", folder)
    monkeypatch.setattr("poollet.credentials.logins._REREAD_AFTER", 0)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.server.rpartition(":")[2])
    (folder / "ca.crt").write_bytes(cluster.authority.certificate_pem)
    with pytest.raises(Fatal, match=r"the pod's own credentials can't be used: .*token"):
        await load_credentials(None)
    (folder / "token").write_text(token("first"))
    async with connect() as kube:
        assert await account_of(kube) == "first"
        (folder / "token").write_text(token("second"))
        assert await account_of(kube) == "second"


@pytest.mark.parametrize(("name", "key"), [("oidc", "id-token"), ("gcp", "access-token")])
async def test_an_auth_providers_token_is_sent(config, token, name, key):
    provider = {"name": name, "config": {key: token("provided")}}
    async with connect(config({"auth-provider": provider})) as kube:
        assert await account_of(kube) == "provided"


@pytest.fixture
def issuer(folder, token):
    with Issuer(folder, token("renewed")).started() as started:
        yield started


@pytest.mark.parametrize(
    ("secret", "methods", "way"),
    [
        ("hush", ["client_secret_post", "client_secret_basic"], "header"),
        ("hush", ["client_secret_post"], "form"),
        ("", ["client_secret_basic"], "form"),
    ],
)
async def test_an_expired_oidc_token_is_renewed_once(
    config, issuer, folder, monkeypatch, secret, methods, way
):
    (folder / "netrc").write_text("default login someone password else")
    monkeypatch.setenv("NETRC", str(folder / "netrc"))
    issuer.discovery = {"token_endpoint_auth_methods_supported": methods}
    authority = base64.b64encode(issuer.authority_file.read_bytes()).decode()
    more = {"idp-certificate-authority-data": authority, "client-id": 123, "client-secret": secret}
    async with connect(config(issuer.user(more))) as kube:
        assert await asyncio.gather(account_of(kube), account_of(kube)) == ["renewed"] * 2
    assert issuer.renewals == [(way, "123", secret, "hush-again")]


async def test_an_oidc_issuers_refusal_is_passed_on(config, issuer):
    issuer.refusal = "invalid_grant"
    user = issuer.user({"idp-certificate-authority": str(issuer.authority_file)})
    async with connect(config(user)) as kube:
        with pytest.raises(ApiError, match="its issuer answers 400 invalid_grant"):
            await user_of(kube)


async def test_an_oidc_issuer_that_is_not_trusted_gets_no_secret(config, issuer):
    async with connect(config(issuer.user({"client-secret": "hush"}))) as kube:
        with pytest.raises(ApiError, match=r"can't be renewed: .*certificate verify") as refusal:
            await user_of(kube)
    assert "hush" not in str(refusal.value)
    assert issuer.renewals == []


@pytest.mark.parametrize(
    ("user", "cluster_settings", "cause"),
    [
        ({}, {"insecure-skip-tls-verify": "false"}, "Expected `bool`, got `str`"),
        ({}, {"certificate-authority-data": "aHVzaA=="}, "no certificate in PEM form"),
        ({}, {"server": "example.com:6443"}, "must start with https://"),
        ({"token": "hush\nhush"}, {}, "does not hold a token on one line"),
        ({}, {"proxy-url": "socks5://127.0.0.1:1"}, "its proxy speaks SOCKS"),
        ({"tokenFile": "absent"}, {}, "absent: No such file"),
        ({"as-groups": ["a"]}, {}, "need a user in `as`"),
        ({"client-key-data": "aHVzaA=="}, {}, "are no pair"),
        ({"auth-provider": {"name": "oidc", "config": ["hush"]}}, {}, "Expected `object`"),
        ({"auth-provider": {"name": "azure"}}, {}, "use an exec plug-in"),
    ],
)
async def test_what_cannot_work_is_refused_with_the_cause(config, user, cluster_settings, cause):
    with pytest.raises(Fatal, match=cause) as refusal:
        async with connect(config(user, **cluster_settings)):
            pass
    assert "hush" not in str(refusal.value)


async def test_an_authority_without_key_usage_is_accepted_and_still_checked(config, folder):
    class Version(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"reached")

    async def reach(trusted, **more):
        authority = base64.b64encode(trusted.certificate_pem).decode()
        where = {"server": f"https://127.0.0.1:{server.server_port}", **more}
        async with connect(
            config({}, **where, **{"certificate-authority-data": authority})
        ) as kube:
            return await kube.transport.request("GET", "/version")

    authority = authority_without_key_usage()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(authority.issue("api", hosts=["127.0.0.1"]).save(folder / "api.pem"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Version) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert await reach(authority) == b"reached"
            with pytest.raises(Denied, match="is not trusted"):
                await reach(Identity.authority("another"))
            with pytest.raises(Denied, match="is not trusted"):
                await reach(authority, **{"tls-server-name": "another.example"})
        finally:
            server.shutdown()
