"""Saves what a host sends as a file of the user's."""

import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from poollet.base.files import UNFINISHED
from poollet.base.tasks import in_thread
from poollet.client.session import Session


async def save(session: Session, chunks: AsyncIterator[bytes], file: Path) -> None:
    """The file appears whole, or not at all."""
    session.progress.update(file.name, "its host prepares it")
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=UNFINISHED) as drafts:
        draft = Path(drafts, file.name)
        await in_thread(draft.touch, 0o600)
        with await in_thread(lambda: draft.open("wb")) as output:
            async for chunk in chunks:
                _write_sparsely(output, chunk)
                if saved := output.tell() >> 28 << 8:
                    session.progress.update(file.name, f"saved {saved} MiB")
            output.truncate()
            await in_thread(os.fsync, output.fileno())
        await in_thread(draft.rename, file)


def _write_sparsely(output: IO[bytes], chunk: bytes) -> None:
    if chunk == bytes(len(chunk)):
        output.seek(len(chunk), os.SEEK_CUR)
    else:
        output.write(chunk)
