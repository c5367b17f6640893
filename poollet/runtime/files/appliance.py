"""Runs the helper on some disks. It gets them read-only by NBD, and can open none of our files."""

import asyncio
import contextlib
import json
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from importlib import resources
from pathlib import Path
from typing import IO, Any

from iri.service import Refused
from poollet.base.errors import Transient
from poollet.base.files import as_text
from poollet.base.programs import interrupt
from poollet.base.tasks import in_thread, to_its_end
from poollet.images.fetching.saving import CHUNK, within_reserve

_USER = 65533  # and its group; no account has that number
_LONGEST_ANSWER = 32 << 20
_FOR_A_LISTING = 600.0  # seconds, with the start of the helper's VM
_HELPER = (resources.files(__package__) / "helper.py").read_text()

# What names a disk for qemu-nbd: its arguments, and the descriptors that they need.
Disk = tuple[Sequence[str], Sequence[int]]


class Appliance:
    """It takes one request at a time. After any failure but `Refused`, it is of no use."""

    def __init__(self, process: asyncio.subprocess.Process, content: IO[bytes], folder: Path):
        self._process = process
        self._content = content
        self._folder = folder

    async def read(self, question: str, path: str) -> AsyncIterator[bytes]:
        """A file's content, a folder's as tar, or the answer to another question as JSON."""
        await in_thread(self._empty)
        if question == "file":
            await within_reserve(self._folder, self._ask(question, path))
        else:
            try:
                async with asyncio.timeout(_FOR_A_LISTING):
                    answer = await self._ask(question, path)
            except TimeoutError:
                raise Transient("libguestfs does not answer") from None
            await in_thread(self._content.write, json.dumps(answer).encode())
        await in_thread(self._content.seek, 0)
        while chunk := await in_thread(self._content.read, CHUNK):
            yield chunk
        await in_thread(self._empty)

    def _empty(self) -> None:
        self._content.seek(0)
        self._content.truncate()

    async def _ask(self, question: str, path: str) -> object:
        process = self._process
        assert process.stdin
        assert process.stdout
        assert process.stderr
        process.stdin.write(json.dumps([question, path]).encode() + b"\n")
        if not (line := await process.stdout.readline()):
            said = as_text(await process.stderr.read())
            if "No module named 'guestfs'" in said:
                raise Transient("its host needs the package python3-guestfs")
            cause = said.rpartition("Error: ")[2].partition("\n")[0][:300]
            raise Transient(f"libguestfs-test-tool on its host tells why libguestfs fails: {cause}")
        answer: dict[str, Any] = json.loads(line)
        if "error" in answer:
            raise Refused(str(answer["error"])[:500])
        return answer["answer"]


@contextlib.asynccontextmanager
async def appliance(disks: Sequence[Disk], folder: Path) -> AsyncIterator[Appliance]:
    """`folder` has the space for each file that is fetched."""
    is_root = os.geteuid() == 0
    group = [f"--regid={_USER}", "--clear-groups"] if is_root else []
    async with contextlib.AsyncExitStack() as stack:
        sockets = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        await in_thread(sockets.chmod, 0o711)
        paths = [sockets / str(number) for number in range(len(disks))]
        for path, (arguments, descriptors) in zip(paths, disks, strict=True):
            flags = "--read-only", "--persistent", "--shared=4", f"--socket={path}"
            # It only reads, and after SIGTERM it would wait for ever on a Ceph that is away.
            command = "--pdeathsig=KILL", *group, "qemu-nbd", *flags, *arguments
            server = await stack.enter_async_context(
                _running(*command, pass_fds=descriptors, umask=0o7)
            )
            while not await in_thread(path.exists):
                if server.returncode is not None:
                    raise Transient("qemu-nbd can't open its disk")
                await asyncio.sleep(0.05)
        content = stack.enter_context(await in_thread(_scratch_file, folder))
        user = [f"--reuid={_USER}", *group] if is_root else []
        settings = {k: v for k, v in os.environ.items() if k.startswith("SUPERMIN_")}
        helper = await stack.enter_async_context(
            _running(
                "--pdeathsig=TERM",
                *(*user, "/usr/bin/python3", "-I", "-c", _HELPER, str(content.fileno())),
                *paths,
                pass_fds=[content.fileno()],
                env=settings | {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
                cwd="/",
                umask=0o22,
            )
        )
        yield Appliance(helper, content, folder)


def _scratch_file(folder: Path) -> IO[bytes]:
    return tempfile.TemporaryFile(dir=folder, buffering=0)


@contextlib.asynccontextmanager
async def _running(*command: str | Path, **how: Any) -> AsyncIterator[asyncio.subprocess.Process]:
    """The command begins with setpriv's options."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *("setpriv", *command),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        limit=_LONGEST_ANSWER,
        **how,
    )
    try:
        yield process
    finally:
        await to_its_end(interrupt(process))  # so Python lets libguestfs remove its files
