"""An OpenID Connect issuer that only renews tokens."""

import base64
import contextlib
import http.server
import json
import ssl
from urllib.parse import parse_qsl

from poollet.base.pki import Identity
from tests.lab.web import serving

_EXPIRED = "e30." + base64.urlsafe_b64encode(b'{"exp": 1}').decode().rstrip("=") + ".hush"


class Issuer:
    def __init__(self, folder, new_token):
        self.renewals = []  # (where the client is named, the client, its secret, the refresh token)
        self.discovery = {}
        self.refusal = None
        issuer = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.answer({"token_endpoint": f"{issuer.url}/token"} | issuer.discovery)

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                form = dict(parse_qsl(body.decode()))
                if basic := self.headers.get("Authorization", "").removeprefix("Basic "):
                    client, secret = base64.b64decode(basic).decode().split(":")
                    way = "header"
                else:
                    client, secret = form["client_id"], form.get("client_secret", "")
                    way = "form"
                issuer.renewals.append((way, client, secret, form["refresh_token"]))
                if issuer.refusal:
                    self.answer({"error": issuer.refusal}, 400)
                else:
                    self.answer({"id_token": new_token})

            def answer(self, content, status=200):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(content).encode())

            def log_message(self, *_):
                pass

        authority = Identity.authority("issuer")
        self.authority_file = folder / "issuer-ca.crt"
        self.authority_file.write_bytes(authority.certificate_pem)
        identity = authority.issue("issuer", hosts=["127.0.0.1"])
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(identity.save(folder / "issuer.pem"))
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self._server.server_port}"

    @contextlib.contextmanager
    def started(self):
        with serving(self._server):
            yield self

    def user(self, more):
        """A kubeconfig's user whose token has expired."""
        config = {
            "idp-issuer-url": self.url,
            "client-id": "poollet",
            "id-token": _EXPIRED,
            "refresh-token": "hush-again",
        }
        return {"auth-provider": {"name": "oidc", "config": config | more}}
