"""Sends a browser its user's Machines, hosts and tasks, and then each change of them."""

import asyncio
import contextlib
import time
from typing import Any

import msgspec
from aiohttp import web

from poollet.api.compute import Machine, MachinePool
from poollet.api.failover import Failover, failover_of, failover_problem
from poollet.api.meta import Key
from poollet.api.networks.networking import NetworkInterface
from poollet.api.snapshots import VERIFIES, MachineSnapshot
from poollet.base.errors import Transient
from poollet.base.tasks import first_of, forever
from poollet.client.hosts.load import pool_row
from poollet.client.listing import Row, nic_keys, row_from
from poollet.kube.client import Scope
from poollet.kube.errors import Unauthenticated
from poollet.kube.informer import Change, Informer, subscribe, unsubscribe
from poollet.web.logins import Login

# In seconds. A browser that has heard nothing for a few beats shows its data as stale.
_BEAT = 3.0
_BETWEEN_MESSAGES = 0.03


class LiveRow(Row):
    """One Machine in the console's lists."""

    message: str  # why it is not as it should be
    last_backup: str
    is_throw_away: bool  # it tries a backup
    failover: bool
    failover_problem: str


class LiveFeed:
    """Serves one WebSocket. Tabs of one login share their watches."""

    def __init__(self, login: Login, socket: web.WebSocketResponse) -> None:
        self._login = login
        self._socket = socket
        self._kube = login.session.kube
        self._changed: set[Key] = set()
        self._news: dict[str, object] = {}
        self._wake = asyncio.Event()

    async def run(self) -> None:
        scope = Scope(self._login.scope)
        with contextlib.ExitStack() as stack:

            def watch(kind: Any, handler: Any) -> Informer[Any]:
                informer = subscribe(self._kube, kind, scope, handler)
                stack.callback(unsubscribe, self._kube, kind, scope, handler)
                return informer

            self._machines = watch(Machine, lambda change: self._note(change.subject.key))
            self._nics = watch(NetworkInterface, self._nic_changed)
            snapshots = watch(
                MachineSnapshot, lambda change: self._note(change.subject.machine_key)
            )
            self._backups = snapshots.index(_backed_up_by_machine)
            self._login.tasks.listeners.add(self._tasks_changed)
            stack.callback(self._login.tasks.listeners.discard, self._tasks_changed)
            self._tasks_changed()
            await first_of(self._send(), self._beat(), self._announce(), self._until_closed())

    async def _send(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            message, self._news = self._news, {}
            if self._machines.synced.is_set():
                changed, self._changed = self._changed, set()
                message["machines"] = {str(key): self._row(key) for key in changed}
            await self._socket.send_str(msgspec.json.encode(message).decode())
            await asyncio.sleep(_BETWEEN_MESSAGES)

    async def _announce(self) -> None:
        """That there are no Machines is news too."""
        await self._machines.synced.wait()
        self._wake.set()
        await forever()

    async def _beat(self) -> None:
        """A tenant may not watch pools. Their list also shows that the API still answers."""
        while not self._login.is_over:
            try:
                async with asyncio.timeout(2 * _BEAT):
                    pools, _ = await self._kube.list(MachinePool)
                self._news |= {"pools": list(map(pool_row, pools)), "problem": self._problem()}
            except Unauthenticated:
                await self._socket.close(code=4401)
                return
            except (Transient, TimeoutError) as error:
                self._news["problem"] = str(error) or "the API server does not answer"
            self._login.last_use = time.monotonic()
            self._login.history.keep_sampling()
            self._wake.set()
            await asyncio.sleep(_BEAT)
        await self._socket.close(code=4401)

    def _problem(self) -> str:
        return self._machines.failure or self._nics.failure

    async def _until_closed(self) -> None:
        async for _ in self._socket:
            pass

    def _row(self, key: Key) -> LiveRow | None:
        if not (machine := self._machines.get(key)):
            return None
        nics = filter(None, map(self._nics.get, nic_keys(machine)))
        row = row_from(machine, {nic.key: nic.status.ips for nic in nics})
        amiss = (each for each in machine.status.conditions if each.reason in row.note.split(","))
        backups = (each.status.taken_at or "" for each in self._backups[machine.uid])
        return LiveRow(
            **msgspec.structs.asdict(row),
            message=next((each.message for each in amiss if each.message), ""),
            last_backup=max(backups, default=""),
            is_throw_away=VERIFIES in machine.metadata.annotations,
            failover=failover_of(machine) is not Failover.NONE,
            failover_problem=failover_problem(machine),
        )

    def _note(self, key: Key) -> None:
        self._changed.add(key)
        self._wake.set()

    def _nic_changed(self, change: Change[NetworkInterface]) -> None:
        if claim := change.subject.claim:
            self._note(change.subject.neighbour(claim.name))

    def _tasks_changed(self) -> None:
        self._news["tasks"] = list(self._login.tasks.all.values())
        self._wake.set()


def _backed_up_by_machine(snapshot: MachineSnapshot) -> list[str]:
    return [snapshot.status.machine_uid] if snapshot.has_backup else []
