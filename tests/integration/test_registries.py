"""Reaching a registry: TLS, Docker Hub's names, and logins."""

import base64
import contextlib
import http.server
import json
import socket
import ssl
import threading
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from iri.images import Reference
from poollet.base.errors import Transient
from poollet.images.cache import ImageCache
from poollet.images.options import ImageOptions
from tests.lab.certificates import authority_without_key_usage
from tests.lab.images import Registry

HUB = "registry-1.docker.io"
HUBS_KEY = "https://index.docker.io/v1/"
# user:sesame
HTPASSWD = "user:$2b$04$abcdefghijklmnopqrstuuinwY/tkBVrn3xrxQI/TgnMHhkvl85RW"


@pytest.fixture
def authority(folder, monkeypatch):
    """A private one, which `trust` adds to the system's store."""
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "trusted.crt"))
    return authority_without_key_usage()


def trust(authority, folder):
    (folder / "trusted.crt").write_bytes(authority.certificate_pem)


def pull(folder, name, *insecure):
    cache = ImageCache(ImageOptions(state_dir=folder, insecure_registry=insecure))
    return cache.pull(Reference.parse(name)).files


@contextlib.contextmanager
def front(registry, certificate, port=0):
    """TLS and Docker's token protocol before the real registry. Gives its port."""

    class Front(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url, shown = urlsplit(self.path), self.headers.get("Authorization", "")
            if url.path == "/token":
                self.grant(shown == f"Basic {b64('u:p')}", parse_qs(url.query))
            elif shown.startswith("Bearer ") and url.path.startswith(f"/v2/{shown[7:]}/"):
                accept = {"Accept": self.headers["Accept"]}
                reply = requests.get(f"http://{registry.address}{self.path}", headers=accept)
                self.reply(reply.status_code, reply.content)
            else:
                self.reply(401)

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            asked = form["grant_type"], form["refresh_token"]
            self.grant(asked == (["refresh_token"], ["identity"]), form, "access_token")

        def grant(self, allowed, asked, field="token"):
            """The token is the name of the repository that it is good for."""
            repository = asked["scope"][0].removeprefix("repository:").removesuffix(":pull")
            granted = allowed and asked["service"] == ["s"]
            self.reply(200 if granted else 401, json.dumps({field: repository}).encode())

        def reply(self, status, body=b""):
            self.send_response(status)
            realm = f"https://{self.headers['Host']}/token"
            self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",service="s"')
            self.end_headers()
            self.wfile.write(body)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with http.server.ThreadingHTTPServer(("127.0.0.1", port), Front) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def b64(text):
    return base64.b64encode(text.encode()).decode()


def log_in(folder, **config):
    (folder / "config.json").write_text("\ufeff" + json.dumps(config))


def test_the_systems_trust_store_decides_and_a_failure_names_its_cause(folder, registry, authority):
    certificate = authority.issue("registry", hosts=["127.0.0.1"]).save(folder / "tls.pem")
    with front(registry, certificate) as port:
        log_in(folder, auths={f"127.0.0.1:{port}": {"auth": b64("u:p")}})
        with pytest.raises(Transient, match="add its authority to this host's trust store"):
            pull(folder, f"127.0.0.1:{port}/guest:v1")
        trust(authority, folder)
        assert "kernel" in pull(folder, f"127.0.0.1:{port}/guest:v1")
        with pytest.raises(Transient, match="certificate is not valid for 'localhost'"):
            pull(folder, f"localhost:{port}/guest:v1")


def test_plain_http_needs_its_flag(folder, registry):
    with pytest.raises(Transient, match=f"--insecure-registry {registry.address}"):
        pull(folder, registry.guest)


@pytest.mark.parametrize(
    "config",
    [
        {"auths": {HUBS_KEY: {"auth": b64("u:p")}}},
        {"auths": {"docker.io": {"username": "u", "password": "p"}}},
        {"auths": {HUBS_KEY: {"auth": b64("u:"), "identitytoken": "identity"}}},
        {"auths": {HUBS_KEY: {}}, "credsStore": "lab"},
        {"credHelpers": {HUBS_KEY: "lab"}},
    ],
)
def test_docker_hub_is_found_with_its_library_and_its_login(
    folder, registry, authority, monkeypatch, config
):
    def only_the_hub(host, *arguments, resolve=socket.getaddrinfo):
        assert host in (HUB, "127.0.0.1")
        return resolve("127.0.0.1", *arguments)

    helper = folder / "docker-credential-lab"
    reply = json.dumps({"Username": "<token>", "Secret": "identity"})
    helper.write_text(f"#!/bin/sh\nread key\n[ $key = {HUBS_KEY} ] && echo '{reply}'\n")
    helper.chmod(0o700)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    for repository in ("library/official", "someone/theirs"):
        registry.push(repository, {"rootfs": repository.encode()})
    monkeypatch.setattr(socket, "getaddrinfo", only_the_hub)
    trust(authority, folder)
    with front(registry, authority.issue("hub", hosts=[HUB]).save(folder / "tls.pem"), 443):
        with pytest.raises(Transient, match="denies access"):
            pull(folder, "docker.io/official:v1")
        log_in(folder, **config)
        for name in ("docker.io/official", "index.docker.io/official", "docker.io/someone/theirs"):
            assert pull(folder, f"{name}:v1") == ("base.raw",)


def test_a_private_registry_takes_the_login_from_dockers_config(folder, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    (folder / "users").write_text(HTPASSWD)
    guarded = {"auth": {"htpasswd": {"realm": "r", "path": str(folder / "users")}}}
    with Registry(folder / "private", guarded, ("user", "sesame")).started() as private:
        name, key = private.push("secret", {"rootfs": b"r"}), f"https://{private.address}/v1/"
        log_in(folder, auths={key: {"auth": b64("user:wrong")}})
        with pytest.raises(Transient, match="denies access"):
            pull(folder, name, private.address)
        log_in(folder, auths={key: {"auth": b64("user:sesame")}})
        assert pull(folder, name, private.address) == ("base.raw",)
