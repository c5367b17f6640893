"""Keeps a snapshot or a backup open for a while, since opening it takes far longer than a read."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from iri.service import NoCapacity, Refused, as_refusal
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.files import draft_dir_in_thread
from poollet.base.tasks import in_thread, to_its_end
from poollet.ceph.image import snapshot_name
from poollet.runtime.files.appliance import Appliance, Disk, appliance
from poollet.runtime.files.sources import Source, Sources
from poollet.runtime.jobs import Jobs
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.snapshots import sharing

_MOST = 2  # on a host; each has a VM, and may have a whole backup
_UNUSED_FOR = 300.0  # seconds
_LOOK_EVERY = 5.0


@dataclass
class _Session:
    key: tuple[str, ...]
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    resources: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)
    appliance: Appliance | None = None
    last_use: float = 0

    async def close(self) -> None:
        self.appliance = None
        await to_its_end(self.resources.aclose())


class FileSessions:
    """A namespace has one at a time."""

    def __init__(self, options: RuntimeOptions, sources: Sources, jobs: Jobs) -> None:
        self._options = options
        self._sources = sources
        self._jobs = jobs
        self._sessions: dict[str, _Session] = {}  # by namespace

    async def read(self, ref: extension.Stored, question: str, path: str) -> AsyncIterator[bytes]:
        with as_refusal():
            session = await self._session_for(ref)
            async with session.turn:
                key = ref.machine_id, ref.target.repository_id, ref.snapshot_id
                try:
                    if session.key != key:
                        await session.close()
                    session.key = key
                    session.appliance = opened = session.appliance or await self._open(session, ref)
                    async for chunk in opened.read(question, path):
                        yield chunk
                except BaseException as error:
                    if not (isinstance(error, Refused) and session.appliance):
                        await session.close()
                    raise
                finally:
                    session.last_use = asyncio.get_running_loop().time()

    async def _session_for(self, ref: extension.Stored) -> _Session:
        namespace = self._sources.namespace_of(ref)
        while namespace not in self._sessions and len(self._sessions) >= _MOST:
            idle = [name for name, each in self._sessions.items() if not each.turn.locked()]
            if not idle:
                raise NoCapacity("others are reading files on its host: try again later")
            await self._sessions.pop(idle[0]).close()
        session = self._sessions.setdefault(namespace, _Session(()))
        self._jobs.start("files", "", lambda _: self._close_unused())
        return session

    async def _open(self, session: _Session, ref: extension.Stored) -> Appliance:
        enter = session.resources.enter_async_context
        draft = await enter(draft_dir_in_thread(self._options.outgoing_dir))
        source = await self._sources.gather(ref, draft / "copy")
        disks = await _disks_of(source, draft / "copy", session.resources)
        return await enter(appliance(disks, draft))

    async def _close_unused(self) -> None:
        try:
            while self._sessions:
                await asyncio.sleep(_LOOK_EVERY)
                for namespace, each in list(self._sessions.items()):
                    is_old = asyncio.get_running_loop().time() - each.last_use > _UNUSED_FOR
                    if is_old and not each.turn.locked() and self._sessions.get(namespace) is each:
                        del self._sessions[namespace]
                        await each.close()
        finally:
            while self._sessions:
                await self._sessions.popitem()[1].close()


async def _disks_of(source: Source, copy: Path, stack: contextlib.AsyncExitStack) -> list[Disk]:
    disks: list[Disk] = []
    for disk in source.snapshot.disks:
        if image := source.in_ceph.get(disk.name):
            opened = image.for_qemu(snapshot_name(source.snapshot.id))
            node, secrets, descriptors = stack.enter_context(opened)
            disks.append(([*secrets, "json:" + json.dumps(node)], descriptors))
        else:
            disks.append(([await in_thread(sharing.disk_in(copy, disk).spelled_out)], ()))
    return disks
