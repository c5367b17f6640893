"""TCP between two bridges on two hosts, with and without WireGuard."""

import sys

from benchmarks.results import OURS, Row
from tests.lab.base import eventually, process, scratch_folder, sh
from tests.lab.tunnels import tunnel_ends

MEBIBYTES = 256
_SINK = """
import socket
with socket.create_server(("", 5001)) as server:
    while True:
        with server.accept()[0] as sender:
            while sender.recv(1 << 20): pass
"""
_SEND = f"""
import socket
with socket.create_connection(("10.1.0.2", 5001)) as sink:
    for _ in range({MEBIBYTES}): sink.sendall(bytes(1 << 20))
    sink.shutdown(socket.SHUT_WR)
    sink.recv(1)
"""


def tunnels(_):
    rows = []
    for how, name, mtu in (("clear", "plain VXLAN", 1450), ("encrypted", "WireGuard", 1370)):
        rows.append(row := Row(f"{MEBIBYTES} MiB from guest to guest, by {name}"))
        with scratch_folder() as folder, tunnel_ends(folder, "192.0.2.{}/24") as (near, far):
            for each in (near, far):
                each.ip(f"link set guest1 mtu {mtu}")
            sink = process(*far.there, sys.executable, "-Sc", _SINK, log=folder / "sink.log")
            with near.keep_tunnels(far, how), far.keep_tunnels(near, how), sink:
                eventually(lambda: near.reaches("10.1.0.2"))
                for _ in range(3):
                    with row.timing(OURS):
                        sh(*near.there, sys.executable, "-Sc", _SEND)
    return rows
