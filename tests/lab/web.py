"""A web server for images."""

import contextlib
import http.server
import shutil
import threading


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield
        finally:
            server.shutdown()


class Web:
    def __init__(self, folder, ip="127.0.0.1", tls=None):
        """With `tls`, a server's context, it has HTTPS's own port."""
        folder.mkdir()
        self.folder, self.redirects, self.asked = folder, {}, []
        self.redirect_status, self.tells_length = 302, True
        web = self

        class Handler(http.server.SimpleHTTPRequestHandler):
            def __init__(self, *arguments):
                super().__init__(*arguments, directory=folder)

            def do_GET(self):
                web.asked.append(self.path)
                if self.path not in web.redirects:
                    return super().do_GET()
                self.send_response(web.redirect_status)
                self.send_header("Location", web.redirects[self.path])
                return self.end_headers()

            def send_header(self, name, value):
                if web.tells_length or name != "Content-Length":
                    super().send_header(name, value)

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer((ip, 443 if tls else 0), Handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.ip, self.port = self.server.server_address

    @contextlib.contextmanager
    def started(self):
        with serving(self.server):
            yield self

    def url(self, name):
        return f"http://{self.ip}:{self.port}/{name}"

    def serve(self, file, name=None):
        shutil.copyfile(file, self.folder / (name or file.name))
        return self.url(name or file.name)
