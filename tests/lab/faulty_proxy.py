"""Passes HTTP on to a server, but answers some requests with 503."""

import contextlib
import http.client
import http.server
from urllib.parse import urlsplit

from tests.lab.web import serving


class FaultyProxy:
    def __init__(self, upstream):
        self.fails = lambda _method, _path: False
        self.asked, self.failed = [], 0
        proxy, behind = self, urlsplit(upstream)

        class Handler(http.server.BaseHTTPRequestHandler):
            def relay(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                proxy.asked.append((self.command, self.path))
                if proxy.fails(self.command, self.path):
                    proxy.failed += 1
                    return self.send_error(503)
                with contextlib.closing(http.client.HTTPConnection(behind.netloc)) as connection:
                    # With the Host that was signed.
                    connection.request(self.command, self.path, body, dict(self.headers))
                    reply = connection.getresponse()
                    self.send_response_only(reply.status)
                    for name, value in reply.getheaders():
                        if name.lower() not in ("transfer-encoding", "connection"):
                            self.send_header(name, value)
                    self.end_headers()
                    with contextlib.suppress(ConnectionError):
                        return self.wfile.write(reply.read())

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer((behind.hostname, 0), Handler)
        self.url = "http://{}:{}".format(*self.server.server_address)

    @contextlib.contextmanager
    def started(self):
        with serving(self.server):
            yield self
