"""Runs restic on one repository. Its password and keys go by the environment."""

import asyncio
import contextlib
import datetime
import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient, Waiting
from poollet.base.files import as_text
from poollet.base.tasks import background, in_thread
from poollet.runtime.model.validation import quoted, require
from poollet.runtime.options import RuntimeOptions

_SETTING = re.compile(r"RESTIC_(PASSWORD|COMPRESSION|PACK_SIZE|REST_\w+)|(AWS|AZURE|B2|OS)_\w+")
_OF_THE_HOST = re.compile(r"PATH|HOME|SSL_CERT_(FILE|DIR)|(?i:(https?|no)_proxy)")
_NO_REPOSITORY = re.compile(r"unable to open config file.*(no such file|does not exist)")
# In seconds.
_FOR_AN_ANSWER = 60
_WITHOUT_PROGRESS = 300
_FOR_A_PRUNE = 6 * 3600

Progress = Callable[[int], None]  # hears of the bytes that were read so far


class Stored(msgspec.Struct):
    """What restic calls a snapshot."""

    id: str
    time: datetime.datetime
    hostname: str = ""
    tags: list[str] = []

    def values(self, key: str) -> list[str]:
        return [tag.removeprefix(f"{key}=") for tag in self.tags if tag.startswith(f"{key}=")]

    def value(self, key: str) -> str:
        return next(iter(self.values(key)), "")


class Restic:
    def __init__(self, options: RuntimeOptions, target: extension.Target) -> None:
        self._repository = target.repository
        self._environment = _environment_for(target)
        self._environment["RESTIC_CACHE_DIR"] = str(options.private_dir / "restic")

    async def stored(self, *tags: str) -> list[Stored]:
        """Those that have all the tags."""
        await self._require_folder()
        listed = await self._run("snapshots", "--no-lock", "--json", f"--tag={','.join(tags)}")
        return msgspec.json.decode(listed, type=list[Stored] | None) or []

    async def make_repository(self) -> None:
        """restic refuses if there is one."""
        await self._require_folder()
        await self._run("init")

    async def save(
        self,
        *arguments: str,
        folder: Path | None = None,
        source: int | None = None,
        progress: Progress = lambda _: None,
    ) -> str:
        """Gives the ID of what it has stored: of the folder, or of what it reads from `source`."""
        saved = ""
        bytes_done = 0

        def hear(line: bytes) -> bool:
            nonlocal saved, bytes_done
            news: dict[str, Any] = json.loads(line) if line.startswith(b"{") else {}
            saved = news.get("snapshot_id", saved)
            if news.get("bytes_done", 0) <= bytes_done:
                return False
            bytes_done = news["bytes_done"]
            progress(bytes_done)
            return True

        command = "backup", "--json", *arguments
        await self._run(*command, cwd=folder, stdin=source, hear=hear, patience=_WITHOUT_PROGRESS)
        return saved

    async def read(self, stored_id: str, path: str) -> bytes:
        return await self._run("dump", "--no-lock", stored_id, path)

    async def stream(self, stored_id: str, path: str, sink: int) -> None:
        """A folder comes as tar. It does not end by itself if the target hangs."""
        await self._run("dump", "--no-lock", stored_id, path, stdout=sink, patience=None)

    async def forget(self, stored_ids: Sequence[str]) -> None:
        await self._run("forget", *stored_ids)

    async def prune(self) -> None:
        await self._run("prune", patience=_FOR_A_PRUNE)

    async def _require_folder(self) -> None:
        """One that is missing may be a missing mount, so it is never made."""
        is_local = self._repository.startswith("/")
        if is_local and not await in_thread(os.path.isdir, self._repository):
            raise Transient(f"the host has no folder {self._repository}")

    async def _run(self, *arguments: str, **how: Any) -> bytes:
        with contextlib.suppress(Waiting):
            return await self._call(arguments, **how)
        await self._call(["unlock"])  # which removes only the locks of programs that are gone
        return await self._call(arguments, **how)

    async def _call(
        self,
        arguments: Sequence[str],
        *,
        cwd: Path | None = None,
        stdin: int | None = None,
        stdout: int = asyncio.subprocess.PIPE,
        hear: Callable[[bytes], bool] | None = None,
        patience: float | None = _FOR_AN_ANSWER,
    ) -> bytes:
        """`hear` gets each line of output, and tells whether it shows progress."""
        try:
            process = await asyncio.create_subprocess_exec(
                "restic",
                *arguments,
                stdin=asyncio.subprocess.DEVNULL if stdin is None else stdin,
                stdout=stdout,
                stderr=asyncio.subprocess.PIPE,
                cwd=cwd,
                env=self._environment,
            )
        except FileNotFoundError:
            raise Transient("restic is not installed on the host") from None
        said = bytearray()

        async def keep_last_words() -> None:
            assert process.stderr
            while chunk := await process.stderr.read(4096):
                said[:] = (said + chunk)[-1000:]

        output = b""
        try:
            async with background(keep_last_words()), asyncio.timeout(patience) as deadline:
                if process.stdout and hear and patience:
                    async for line in process.stdout:
                        if hear(line):
                            deadline.reschedule(asyncio.get_running_loop().time() + patience)
                elif process.stdout:
                    output = await process.stdout.read()
                await process.wait()
        except TimeoutError:
            raise Transient(f"the target does not answer. {as_text(said)}") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
        if process.returncode:
            cause = as_text(said).rpartition("Fatal: ")[2] or f"status {process.returncode}"
            if "repository is already locked" in cause:
                raise Waiting("the repository is locked by another backup or a clean-up")
            if _NO_REPOSITORY.search(cause):
                raise Transient(
                    "the target has no repository: it has had no backup, or its address is wrong"
                )
            raise Transient(f"restic: {cause}")
        return output


def _environment_for(target: extension.Target) -> dict[str, str]:
    environment = {name: text for name, text in os.environ.items() if _OF_THE_HOST.fullmatch(name)}
    for name, value in target.environment.items():
        require(
            _SETTING.fullmatch(name), f"its Secret has the key {quoted(name)}, which is not used"
        )
        environment[name] = as_text(value).strip()  # a Secret made from a file ends in a newline
    require(environment.get("RESTIC_PASSWORD"), "its Secret has no RESTIC_PASSWORD")
    return environment | {
        "RESTIC_REPOSITORY": target.repository,
        "RESTIC_PROGRESS_FPS": "1",
        "TZ": "UTC",
    }
