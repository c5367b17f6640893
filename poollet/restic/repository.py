"""One repository, known by its ID. It checks what restic's exit status does not tell."""

import asyncio
import datetime
import json
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from iri.service import Refused
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Lasting, Transient, describe
from poollet.base.tasks import in_thread
from poollet.restic.process import Locked, NoRepository, Restic

# In seconds.
_WITHOUT_PROGRESS = 300
_FOR_A_PRUNE = 6 * 3600
_FOR_A_LOCK = 120  # where someone waits for the answer

Progress = Callable[[int], None]  # hears of the bytes that were read so far


class Stored(msgspec.Struct):
    """What restic calls a snapshot."""

    id: str
    time: datetime.datetime
    tags: list[str] = []

    def values(self, key: str) -> list[str]:
        return [tag.removeprefix(f"{key}=") for tag in self.tags if tag.startswith(f"{key}=")]

    def value(self, key: str) -> str:
        return next(iter(self.values(key)), "")


class Listing(NamedTuple):
    """A repository's snapshots, and whether the list is complete."""

    stored: list[Stored]
    gap: str  # why it may lack some; empty if it is complete

    def complete(self) -> list[Stored]:
        """For whoever deletes, or takes something for missing."""
        if self.gap:
            raise Transient(self.gap)
        return self.stored


class Repository:
    """`private_dir` is the host's."""

    def __init__(self, private_dir: Path, target: extension.Target) -> None:
        self.address = target.repository
        self._expected_id = target.repository_id
        self._is_identified = False
        self._restic = Restic(private_dir / "restic", target)

    async def identify(self, *, may_initialize: bool = False) -> str:
        """Gives its ID. `init` comes only after a clear "none": in 0.14, it overwrites."""
        if self.address.startswith("/") and not await in_thread(os.path.isdir, self.address):
            raise Transient(f"the host has no folder {self.address}")  # a mount may be missing
        try:
            config = await self._restic.run("cat", "config", "--no-lock")
        except NoRepository:
            if self._expected_id:
                raise Transient(self._not_the_recorded("has no repository")) from None
            if not may_initialize:
                raise
            if self.address.startswith("/") and await in_thread(_has_keys, self.address):
                raise Lasting(f"{self.address} has a repository's keys, but no config") from None
            await self._restic.run("init")
            return await self.identify()
        found = str(json.loads(config.output)["id"])
        if self._expected_id not in ("", found):
            raise Transient(self._not_the_recorded(f"has the repository {found[:10]}"))
        self._is_identified = True
        return found

    async def listing(self, *tags: str) -> Listing:
        """Those that have all the tags. restic skips what it can't load, and only warns."""
        listed, warnings = await self._look("snapshots", "--no-lock", "--json")
        loaded = msgspec.json.decode(listed, type=list[Stored] | None) or []
        gap = ""
        if warnings and (skipped := await self._ids() - {each.id for each in loaded}):
            gap = f"the target's listing is incomplete: restic can't load {min(skipped)[:8]}"
        return Listing([each for each in loaded if set(tags) <= set(each.tags)], gap)

    async def save(
        self, *arguments: str, progress: Progress = lambda _: None, **source: Any
    ) -> str:
        """Gives the ID of what it has stored: of the folder `cwd`, or of the pipe `stdin`."""
        saved = ""
        bytes_done = 0

        def hear(line: bytes) -> bool:
            nonlocal saved, bytes_done
            message: dict[str, Any] = json.loads(line) if line.startswith(b"{") else {}
            saved = message.get("snapshot_id", saved)
            if message.get("bytes_done", 0) <= bytes_done:
                return False
            bytes_done = message["bytes_done"]
            progress(bytes_done)
            return True

        how = {"hear": hear, "timeout": _WITHOUT_PROGRESS, "lock_wait": _FOR_A_PRUNE}
        await self._run("backup", "--json", *arguments, **how, **source)
        if not saved:
            raise Transient("restic has ended without storing anything")
        return saved

    async def are_unchanged(self, older: str, newer: str, paths: Collection[str]) -> bool:
        """Whether these files of the newer have the content that they have in the older."""
        listed, warnings = await self._run("diff", "--json", "--no-lock", older, newer)
        messages = [json.loads(line) for line in listed.splitlines() if line.startswith(b"{")]
        is_complete = not warnings and any(m["message_type"] == "statistics" for m in messages)
        return is_complete and not any(each.get("path") in paths for each in messages)

    async def read(self, stored_id: str, path: str) -> bytes:
        return await self._dump(stored_id, path, lock_wait=_FOR_A_LOCK)

    async def stream(self, stored_id: str, path: str, sink: int) -> None:
        """A folder comes as tar. Raises `Locked` at once, and never ends if the target hangs."""
        await self._dump(stored_id, path, stdout=sink, timeout=None)

    async def forget(self, stored_ids: Collection[str]) -> None:
        """restic also ends with 0 when it has skipped some."""
        await self._run("forget", *sorted(stored_ids), lock_wait=_FOR_A_LOCK)
        if left := await self._ids() & set(stored_ids):
            raise Transient(f"restic did not remove {min(left)[:8]} from the target")

    async def prune(self) -> None:
        await self._run("prune", timeout=_FOR_A_PRUNE, lock_wait=_FOR_A_PRUNE)

    async def _dump(self, stored_id: str, path: str, **how: Any) -> bytes:
        """Its lock keeps a prune away. Where none can be written, no prune can run either."""
        # Unless it is quiet, restic writes "repo already locked" in front of the data.
        dump = "dump", "--quiet", stored_id, path
        is_local = self.address.startswith("/")
        if not is_local or await in_thread(os.access, self.address, os.W_OK):
            try:
                return (await self._run(*dump, **how))[0]
            except Transient as error:
                if isinstance(error, Locked) or "unable to create lock" not in str(error):
                    raise
        return (await self._run(*dump, "--no-lock", **how))[0]

    async def _ids(self) -> set[str]:
        """Of all its snapshots. None is loaded for this, so none is skipped."""
        listed, _ = await self._run("list", "snapshots", "--no-lock")
        return set(listed.decode().split())

    async def _run(self, *arguments: str, **how: Any) -> tuple[bytes, str]:
        await self._identify_once()
        return await self._restic.run(*arguments, **how)

    async def _look(self, *arguments: str) -> tuple[bytes, str]:
        """For what writes nothing. restic is slow to start, so the ID is checked meanwhile."""
        mismatch, result = await asyncio.gather(
            self._identify_once(), self._restic.run(*arguments), return_exceptions=True
        )
        if mismatch:
            raise mismatch
        if isinstance(result, BaseException):
            raise result
        return result

    async def _identify_once(self) -> None:
        if not self._is_identified:
            await self.identify()

    def _not_the_recorded(self, what: str) -> str:
        return (
            f"{self.address} {what}, and not the recorded {self._expected_id[:10]}: mount its "
            "share or, to start anew, delete the BackupTarget and make it again"
        )


async def open_repository(
    private_dir: Path, target: extension.Target, *, may_initialize: bool
) -> str:
    """Gives its ID, which is empty if the target says that it has none."""
    try:
        return await Repository(private_dir, target).identify(may_initialize=may_initialize)
    except Transient as error:
        if isinstance(error, NoRepository) and not may_initialize:
            return ""
        raise Refused(describe(error)) from None


def _has_keys(folder: str) -> bool:
    return any(Path(folder).glob("keys/*"))
