"""Runs restic on one repository. Its password and keys go by the environment."""

import asyncio
import os
import random
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from iri.service import Invalid
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient, Waiting
from poollet.base.files import PRIVATE, as_text, make_dir
from poollet.base.programs import interrupt
from poollet.base.tasks import in_thread, to_its_end

_SETTING = re.compile(r"RESTIC_(PASSWORD|COMPRESSION|PACK_SIZE|REST_\w+)|(AWS|AZURE|B2|OS)_\w+")
_OF_THE_HOST = re.compile(r"PATH|HOME|SSL_CERT_(FILE|DIR)|(?i:(https?|no)_proxy)")
# Only from 0.17 on do these two have an exit status of their own, so the words decide.
_NO_REPOSITORY = re.compile(
    r"repository does not exist|unable to open config file.*(no such file or directory"
    r"|(file|config/?>|specified (key|bucket|blob|container)) does not exist"
    r"|Object Not Found|: 404)"
)
# Newer ones would ask again for 15 minutes.
_NO_BUCKET = re.compile(rb"<config/>\) returned error, retrying .*specified bucket does not exist")
_LOCKED = re.compile(r"repository is already locked (?:exclusively )?by PID (\d+)")
_STALE = re.compile(r"lock was created at .*\((\d+h|[3-5]\dm\d)")  # it is renewed every 5 minutes
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]*@")
_NOT_INSTALLED = 127
# In seconds.
FOR_AN_ANSWER = 120
_LONGEST_BACKOFF = 30


class NoRepository(Transient):
    """The target has answered, and says that it has none."""

    def __init__(self) -> None:
        super().__init__(
            "the target has no repository: it has had no backup, its share is not mounted, "
            "or its address is wrong"
        )


class Locked(Waiting):
    """Another restic holds the repository's lock."""

    def __init__(self, pid: str, *, is_stale: bool) -> None:
        super().__init__("the repository is locked by another backup, a restore or a clean-up")
        self.pid = pid
        self.is_stale = is_stale


class Result(NamedTuple):
    """What restic printed, and its warnings."""

    output: bytes
    warnings: str


class Restic:
    """`folder` is the host's, for restic's cache and our notes."""

    def __init__(self, folder: Path, target: extension.Target) -> None:
        self._running = folder / "running"  # a file for each process that may hold a lock
        self._environment = _environment_for(target) | {"RESTIC_CACHE_DIR": str(folder)}

    async def run(self, *arguments: str, lock_wait: float = 0, **how: Any) -> Result:
        """Raises `Locked` if the repository still is after `lock_wait` seconds."""
        deadline = time.monotonic() + lock_wait
        backoff = 1.0
        has_unlocked = False
        while True:
            try:
                return await self._call(arguments, **how)
            except Locked as lock:
                if not has_unlocked and await self._unlock_if_abandoned(lock):
                    has_unlocked = True
                    continue
                if time.monotonic() > deadline:
                    raise
            has_unlocked = False
            await asyncio.sleep(random.uniform(0, backoff))
            backoff = min(2 * backoff, _LONGEST_BACKOFF)

    async def _unlock_if_abandoned(self, lock: Locked) -> bool:
        """`unlock` goes by host names, and would take a live lock from a host of the same one."""
        note = self._running / lock.pid
        was_ours = await in_thread(lambda: note.exists() and not Path("/proc", lock.pid).exists())
        if was_ours or lock.is_stale:
            await self._call(["unlock"])
            await in_thread(note.unlink, missing_ok=True)
        return was_ours or lock.is_stale

    async def _call(
        self,
        arguments: Sequence[str],
        *,
        cwd: Path | None = None,
        stdin: int = asyncio.subprocess.DEVNULL,
        stdout: int = asyncio.subprocess.PIPE,
        hear: Callable[[bytes], bool] | None = None,
        timeout: float | None = FOR_AN_ANSWER,
    ) -> Result:
        """`hear` gets each line of output, and tells whether it shows progress."""
        await in_thread(lambda: make_dir(make_dir(self._running.parent, PRIVATE) / "running"))
        # SIGINT is the one signal at which each restic removes its lock, also if we are killed.
        process = await asyncio.create_subprocess_exec(
            *("setpriv", "--pdeathsig=INT", "restic", *arguments),
            stdin=stdin,
            stdout=stdout,
            stderr=asyncio.subprocess.PIPE,
            cwd=cwd,
            env=self._environment,
        )
        note = self._running / str(process.pid)
        printed = bytearray()

        async def keep_last_words() -> None:
            assert process.stderr
            while chunk := await process.stderr.read(4096):
                printed[:] = (printed + chunk)[-1000:]
                if _NO_BUCKET.search(printed):
                    raise NoRepository

        async def read_output() -> bytes:
            if process.stdout and hear and timeout:
                async for line in process.stdout:
                    if hear(line):
                        deadline.reschedule(asyncio.get_running_loop().time() + timeout)
            return await process.stdout.read() if process.stdout else b""

        try:
            await in_thread(note.touch)
            async with asyncio.timeout(timeout) as deadline:
                output, _ = await asyncio.gather(read_output(), keep_last_words())
                await process.wait()
        except TimeoutError:
            raise Transient(f"the target does not answer. {_without_login(printed)}") from None
        finally:
            await to_its_end(interrupt(process))
            if (
                process.returncode == 0
                or _LOCKED.search(as_text(printed))
                or "--no-lock" in arguments
            ):
                await to_its_end(in_thread(note.unlink, missing_ok=True))
        if b"invalid data returned" in printed:
            await in_thread(self._drop_cached_lists)
        if process.returncode:
            raise _failure(process.returncode, _without_login(printed))
        return Result(output, _without_login(printed))

    def _drop_cached_lists(self) -> None:
        """0.14 caches a damaged answer, and would never ask for that file again."""
        for kind in ("snapshots", "index"):
            for file in self._running.parent.glob(f"*/{kind}/*/*"):
                file.unlink(missing_ok=True)


def _failure(status: int, printed: str) -> Transient:
    if lock := _LOCKED.search(printed):
        return Locked(lock[1], is_stale=bool(_STALE.search(printed)))
    if status == _NOT_INSTALLED:
        return Transient("restic is not installed on the host")
    cause = printed.rpartition("Fatal: ")[2].strip() or f"status {status}"
    if _NO_REPOSITORY.search(cause):
        return NoRepository()
    return Transient(f"restic: {cause}")


def _without_login(printed: bytearray) -> str:
    return _URL_LOGIN.sub("", as_text(printed))


def _environment_for(target: extension.Target) -> dict[str, str]:
    environment = {name: text for name, text in os.environ.items() if _OF_THE_HOST.fullmatch(name)}
    for name, value in target.environment.items():
        if not _SETTING.fullmatch(name):
            raise Invalid(f"its Secret has the key {name[:80]!r}, which is not used")
        environment[name] = as_text(value).strip()  # a Secret made from a file ends in a newline
    if not environment.get("RESTIC_PASSWORD"):
        raise Invalid("its Secret has no RESTIC_PASSWORD")
    repository = target.repository
    user, password = (environment.get(f"RESTIC_REST_{n}", "") for n in ("USERNAME", "PASSWORD"))
    if user and repository.startswith("rest:"):  # before 0.16.1, restic reads it only from there
        login = f"{quote(user, safe='')}:{quote(password, safe='')}@"
        repository = _URL_LOGIN.sub("", repository).replace("://", f"://{login}", 1)
    return environment | {"RESTIC_REPOSITORY": repository, "RESTIC_PROGRESS_FPS": "1", "TZ": "UTC"}
