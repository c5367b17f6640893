"""A real BIND, and a mock of Cloudflare's API. Both offer the tests the same few calls."""

import base64
import contextlib
import http.server
import json
import os
import re
import threading
import time
import uuid
from urllib.parse import parse_qs, urlsplit

from tests.lab.base import eventually, free_ports, listens, process, sh

ZONE = "example.test"


class Bind:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.port = folder, free_ports(1)[0]
        self.key = base64.b64encode(os.urandom(32))
        self.provider = {"rfc2136": {"server": f"127.0.0.1:{self.port}", "keyName": "poollet"}}
        self.credentials = {"tsigSecret": self.key + b"\n"}
        (folder / "zone").write_text(
            "$TTL 60\n@ SOA ns root 1 60 60 60 60\n@ NS ns\nns A 127.0.0.1\n"
        )
        (folder / "key").write_text(
            f'key poollet {{ algorithm hmac-sha256; secret "{self.key.decode()}"; }};'
        )
        (folder / "named.conf").write_text(f"""
            include "{folder}/key";
            controls {{ }};
            options {{ directory "{folder}"; pid-file none; session-keyfile none; recursion no;
                notify no; max-records-per-type 0; dnssec-validation no; listen-on-v6 {{ none; }};
                listen-on port {self.port} {{ 127.0.0.1; }}; }};
            zone "{ZONE}" {{ type primary; file "zone";
                allow-update {{ key poollet; }}; allow-transfer {{ key poollet; }}; }};
        """)
        self._stack = contextlib.ExitStack()

    @contextlib.contextmanager
    def started(self):
        with self._stack:
            self.come_back()
            yield self

    def go_away(self):
        self._stack.close()

    def come_back(self):
        command = "named", "-g", "-n1", "-c", self.folder / "named.conf"
        self._stack.enter_context(process(*command, log=self.folder / "log"))
        eventually(lambda: listens(self.port) and self.look_up("ns", "A"))

    def look_up(self, name, kind):
        said = sh("dig", "+short", "+tcp", f"-p{self.port}", "@127.0.0.1", f"{name}.{ZONE}", kind)
        return sorted(line.removesuffix(".") for line in said.splitlines())

    def set(self, name, kind, value):
        """As another of the zone's users."""
        where = f"{name}.{ZONE}"
        lines = (
            f"server 127.0.0.1 {self.port}",
            f"delete {where} {kind}",
            f"add {where} 60 {kind} {value}",
        )
        script = "\n".join([*lines, "send\n"])
        sh("nsupdate", "-k", self.folder / "key", input=script)

    @property
    def listings(self):
        return (self.folder / "log").read_text().count("AXFR started")


class Cloudflare(http.server.ThreadingHTTPServer):
    """From its API reference: a batch has at most 200 changes, and is made whole or not at all,
    in the order deletes, patches, posts. A TTL is 1, or from 60 to 86400. Pages are kept small.
    """

    PAGE, ZONE_ID, TOKEN = 100, "0123456789abcdef" * 2, "sesame-token"

    def __init__(self, _folder=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        url = f"http://127.0.0.1:{self.server_port}/client/v4"
        self.provider = {"cloudflare": {"zoneID": self.ZONE_ID, "url": url}}
        self.credentials = {"apiToken": self.TOKEN.encode() + b"\n"}
        self.records, self.listings, self.requests = {}, 0, []
        self.away = self.lists_nothing = False
        self.throttle_for = 0

    @contextlib.contextmanager
    def started(self):
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()

    def go_away(self):
        self.away = True

    def come_back(self):
        self.away = False

    def look_up(self, name, kind):
        found = (
            r for r in self.records.values() if (r["name"], r["type"]) == (f"{name}.{ZONE}", kind)
        )
        return sorted(each["content"] for each in found)

    def set(self, name, kind, value):
        new = {
            "id": uuid.uuid4().hex,
            "name": f"{name}.{ZONE}",
            "type": kind,
            "content": value,
            "ttl": 1,
        }
        others = {
            i: r for i, r in self.records.items() if (r["name"], r["type"]) != (new["name"], kind)
        }
        self.records = others | {new["id"]: new}

    def page(self, query):
        page, size = int(query["page"][0]), min(int(query["per_page"][0]), self.PAGE)
        self.listings += page == 1
        every = [] if self.lists_nothing else list(self.records.values())
        shown = every[(page - 1) * size : page * size]
        info = {"page": page, "per_page": size, "count": len(shown), "total_count": len(every)}
        return {"result": shown, "result_info": info | {"total_pages": -(-len(every) // size)}}

    def batch(self, body):
        records = {key: dict(each) for key, each in self.records.items()}
        assert sum(map(len, body.values())) <= 200, "too many changes"
        for each in body.get("deletes", ()):
            assert records.pop(each["id"], None), "Record does not exist."
        for each in body.get("patches", ()):
            records[each["id"]] |= each
        for each in body.get("posts", ()):
            beside = [other for other in records.values() if other["name"] == each["name"]]
            assert each["ttl"] == 1 or 60 <= each["ttl"] <= 86400, "Invalid TTL."
            assert not beside or "CNAME" not in {r["type"] for r in (each, *beside)}, (
                "A CNAME is alone."
            )
            assert all(other["content"] != each["content"] for other in beside), (
                "It already exists."
            )
            assert each["type"] != "A" or "_" not in each["name"], "DNS name is invalid."
            assert each["type"] != "TXT" or re.fullmatch(r'("([^"\\]|\\.)*" ?)+', each["content"])
            key = uuid.uuid4().hex
            records[key] = each | {"id": key}
        self.records = records
        return {"result": {}}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(lambda: self.server.page(parse_qs(urlsplit(self.path).query)))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(lambda: self.server.batch(body))

    def log_message(self, *_):
        pass

    def _answer(self, work):
        mock = self.server
        mock.requests.append(time.monotonic())
        if mock.away:
            return self.send_error(502)
        if rest := mock.throttle_for:
            mock.throttle_for = 0
            return self._fail(429, 971, "Please wait", {"Retry-After": rest})
        if self.headers["Authorization"] != f"Bearer {mock.TOKEN}" or mock.ZONE_ID not in self.path:
            return self._fail(403, 10000, "Authentication error")
        try:
            return self._send(200, {"success": True, "errors": []} | work())
        except AssertionError as error:
            return self._fail(400, 1004, str(error))

    def _fail(self, status, code, message, headers=None):
        errors = [{"code": code, "message": message}]
        self._send(status, {"success": False, "errors": errors, "result": None}, headers)

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body | {"messages": []}).encode())


def add_zone(api, provider, **more):
    api.secret("dns", provider.credentials)
    spec = {
        "zone": ZONE,
        "provider": provider.provider,
        "secretRef": {"namespace": api.namespace, "name": "dns"},
        "namespaces": [api.namespace],
    }
    return api.put("DNSZone", "zone", spec=spec | more)


def add_record(api, name, kind, *values, host=None, **more):
    spec = {"name": f"{host or name}.{ZONE}", "type": kind, "values": values, **more}
    return api.put("DNSRecord", name, spec=spec)
