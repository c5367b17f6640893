"""poollet console: joins this terminal to a guest's serial port."""

import contextlib
import json
import os
import ssl
import sys
import termios
import tty
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aiohttp

from poollet.agent.server.console import EXEC_PATH
from poollet.api.compute import SERVING_CERTIFICATE, Machine, MachinePool
from poollet.api.meta import Key
from poollet.base.errors import Fatal, describe
from poollet.base.options import Endpoint
from poollet.base.tasks import background, in_thread
from poollet.base.tls import client_context
from poollet.credentials.connect import connect
from poollet.kube.client import Kube, path_of
from poollet.runtime.console.clients import OUTCOME, PROTOCOLS, STDIN, STDOUT


async def attach_through_cluster(kubeconfig: Path | None, namespace: str, name: str) -> None:
    """By IronCore's API server where there is one. Plain Kubernetes can't proxy: then directly."""
    async with connect(kubeconfig) as kube:
        credentials = kube.transport.credentials
        key = Key(namespace or credentials.namespace, name)
        machine = await kube.get(Machine, key)
        if not machine:
            raise Fatal(f"the API has no Machine {key}")
        served = await kube.transport.request("GET", f"/apis/{Machine.API_VERSION}")
        proof = await credentials.login.proof()
        how: dict[str, Any] = {"ssl": proof.tls, "headers": credentials.headers(proof)}
        if b'"machines/exec"' in served:
            url = credentials.server + path_of(Machine, key, "exec")
            how |= {"server_hostname": credentials.server_name, "proxy": credentials.proxy}
        elif credentials.impersonation:
            raise Fatal("a pool's console can't be opened as another user: remove `as`")
        else:
            url = await _pool_url(kube, machine, proof.tls)
        await attach(url, **how)


async def _pool_url(kube: Kube, machine: Machine, tls: ssl.SSLContext) -> str:
    """Also makes `tls` trust that pool."""
    pool = await kube.get(MachinePool, Key("", machine.pool))
    if not pool or not pool.status.addresses:
        raise Fatal(f"{machine} is not in a pool that has an address")
    if certificate := pool.metadata.annotations.get(SERVING_CERTIFICATE):
        tls.load_verify_locations(cadata=certificate)
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # An IP first, as a host's own name often means nothing elsewhere.
    best = min(pool.status.addresses, key=lambda each: not each.type.endswith("IP"))
    where = Endpoint(best.address, pool.status.daemon_endpoints.machinepoollet_endpoint.port)
    return f"https://{where}" + EXEC_PATH.format(namespace=machine.key.namespace, name=machine.name)


async def attach(url: str, **how: Any) -> None:
    async def refuse(response: aiohttp.ClientResponse) -> None:
        if not response.ok:
            said = await response.text()
            with contextlib.suppress(ValueError, KeyError, TypeError):
                said = json.loads(said)["message"]
            raise Fatal(said or f"the console answers with HTTP {response.status}")

    how.setdefault("ssl", client_context() if url.startswith("https") else True)
    patience = aiohttp.ClientTimeout(connect=10)
    try:
        async with (
            aiohttp.ClientSession(raise_for_status=refuse, timeout=patience) as session,
            session.ws_connect(url, protocols=PROTOCOLS[:1], heartbeat=30, **how) as socket,
        ):
            print("Connected. Press Enter for a prompt, and Ctrl-] to leave.", file=sys.stderr)
            with _raw_terminal():
                async with background(_type_in(socket)):
                    error = await _show(socket)
    except (aiohttp.ClientError, ConnectionError) as failure:
        raise Fatal(f"the console can't be reached: {describe(failure)}") from None
    print(file=sys.stderr)
    if error:
        raise Fatal(error)


async def _type_in(socket: aiohttp.ClientWebSocketResponse[Any]) -> None:
    while typed := await in_thread(lambda: os.read(0, 4096)):
        await socket.send_bytes(STDIN + typed)


async def _show(socket: aiohttp.ClientWebSocketResponse[Any]) -> str:
    async for message in socket:
        if message.type is aiohttp.WSMsgType.BINARY and message.data.startswith(STDOUT):
            sys.stdout.buffer.write(message.data[1:])
            sys.stdout.buffer.flush()
        elif message.type is aiohttp.WSMsgType.BINARY and message.data[:2] == OUTCOME + b"{":
            return str(json.loads(message.data[1:]).get("message", ""))
    return "the connection was cut"


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    if not os.isatty(0):
        yield
        return
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
