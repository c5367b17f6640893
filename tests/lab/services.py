"""Services that a guest might reach. Each answers on all addresses, by TCP and by DNS."""

import contextlib
import os
import sys

from tests.lab.base import eventually, process, sh

CLOSED, OPENED = 8500, 8501
SERVE = """
import select, socket, sys
sockets = []
for port in map(int, sys.argv[1:]):
    for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
        sockets.append(socket.socket(socket.AF_INET6, kind))
        sockets[-1].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sockets[-1].bind(("::", port))
for each in sockets[::2]:
    each.listen()
while True:
    for each in select.select(sockets, [], [])[0]:
        if each.type == socket.SOCK_STREAM:
            with each.accept()[0] as caller:
                caller.send(b"served")
        else:
            query, caller = each.recvfrom(512)
            each.sendto(query[:2] + b"\\x81\\x83" + query[4:], caller)
"""


@contextlib.contextmanager
def services(there=()):
    with process(*there, sys.executable, "-Sc", SERVE, CLOSED, OPENED, log=os.devnull):
        eventually(lambda: f":{OPENED} " in sh(*there, "ss", "-ltn"))
        yield


def served_at(run, *addresses, port=CLOSED):
    """Those of the addresses at which a guest gets an answer. `run` types in it."""
    attempt = f"sleep 1 | nc -w3 $a {port} 2>/dev/null | grep -q served && echo $a"
    said = run(f"for a in {' '.join(addresses)}; do ({attempt}) & done; wait")
    return [each for each in addresses if each in said.split()]


def answers_by_udp(run, address, port=CLOSED):
    return "NXDOMAIN" in run(f"timeout 3 nslookup -type=a x {address}:{port} 2>&1")
