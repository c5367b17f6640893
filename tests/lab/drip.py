"""A registry that sends one byte at a time, for ever."""

import contextlib
import socketserver
import threading


@contextlib.contextmanager
def dripping_registry(every=0.2):
    """Gives the server, with its `address` and the number of `connections` that are open."""
    ended, connections = threading.Event(), set()

    class Drip(socketserver.BaseRequestHandler):
        def handle(self):
            connections.add(self)
            with contextlib.suppress(OSError):
                self.request.recv(65536)
                self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
                while not ended.wait(every):
                    self.request.sendall(b" ")
            connections.remove(self)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Drip) as server:
        server.address, server.connections = f"127.0.0.1:{server.server_address[1]}", connections
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            ended.set()
            server.shutdown()
