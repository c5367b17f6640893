"""How a daemon comes by its credentials, and by the right to be the one that acts."""

import asyncio
import contextlib
import socket
import uuid
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

import msgspec

from poollet.api.meta import Key
from poollet.base.errors import Fatal
from poollet.base.files import PRIVATE, make_dir, write_file
from poollet.base.tasks import background, forever, in_thread
from poollet.credentials.cluster_info import follow_servers
from poollet.credentials.connect import SERVICE_ACCOUNT, connect, load_credentials, pods_kubeconfig
from poollet.kube.client import Kube
from poollet.kube.lease import LeaseHolder
from poollet.kube.retries import patiently
from poollet.options import AgentOptions, ElectionOptions, IdentityOptions, joined_kubeconfig

_OWN_NAMESPACE = SERVICE_ACCOUNT / "namespace"


@contextlib.asynccontextmanager
async def pool_access(
    options: IdentityOptions, agent: AgentOptions
) -> AsyncIterator[tuple[Kube, asyncio.Event]]:
    """The event is set once the connection has credentials. The runtime need not wait for it."""
    ready = asyncio.Event()
    if options.bootstrap_as_node:
        of_pod = await in_thread(_save_pods_kubeconfig, agent.private_dir)
        options = replace(options, bootstrap_kubeconfig=of_pod, rotate_certificates=True)
    joined = joined_kubeconfig(agent)
    has_joined = not (options.kubeconfig or options.kubeconfig_secret_name) and joined.exists()
    if has_joined:
        options = replace(options, kubeconfig=joined, rotate_certificates=True)
    if not (
        options.bootstrap_kubeconfig
        or options.kubeconfig_secret_name
        or options.rotate_certificates
    ):
        async with connect(options.kubeconfig) as kube:
            ready.set()
            yield kube, ready
        return

    from poollet.credentials.identity import FileShelf, PoolIdentity, SecretShelf, Shelf

    stored = options.kubeconfig or agent.private_dir / "kubeconfig"
    shelf: Shelf = FileShelf(stored)
    if name := options.kubeconfig_secret_name:
        if options.kubeconfig:
            raise Fatal("give either --kubeconfig or --kubeconfig-secret-name")
        shelf = SecretShelf(Key(options.kubeconfig_secret_namespace or _own_namespace(), name))
    identity = PoolIdentity(agent.pool_name, shelf, options.bootstrap_kubeconfig)

    # Any will do until `provide` has run. Operators remove the bootstrap file once it has served.
    candidates = (options.bootstrap_kubeconfig, stored)
    meanwhile = next((path for path in candidates if path and path.exists()), candidates[0])

    async def provide() -> None:
        kube.transport.credentials = await load_credentials(await identity.ensure())
        ready.set()
        async with background(*([follow_servers(kube, identity.remember)] if has_joined else [])):
            await (identity.rotate(kube) if options.rotate_certificates else forever())

    async with (
        connect(meanwhile) as kube,
        background(provide()),
    ):
        yield kube, ready


@contextlib.asynccontextmanager
async def leading(options: ElectionOptions, kube: Kube, lease_name: str) -> AsyncIterator[None]:
    """Enters once this process leads, and fails with `Fatal` if it no longer can."""
    async with contextlib.AsyncExitStack() as stack:
        if options.leader_elect:
            if options.leader_election_kubeconfig:
                kube = await stack.enter_async_context(connect(options.leader_election_kubeconfig))
            key = Key(options.leader_election_namespace or _own_namespace(), lease_name)
            lease = LeaseHolder(kube, key, f"{socket.gethostname()}_{uuid.uuid4()}", duration=15)
            await patiently(lease.take, "waiting to lead")
            stack.push_async_callback(lease.release)
            await stack.enter_async_context(background(lease.keep(2, must_renew=True)))
        yield


def _save_pods_kubeconfig(folder: Path) -> Path:
    path = make_dir(folder, PRIVATE) / "pod.kubeconfig"
    write_file(path, msgspec.json.encode(pods_kubeconfig()))
    return path


def _own_namespace() -> str:
    return _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else "default"
