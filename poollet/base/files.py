"""Files and folders that appear whole or not at all, with modes that ignore the umask."""

import codecs
import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from poollet.base.errors import Fatal, Transient
from poollet.base.tasks import in_thread
from poollet.base.text import quantity

PRIVATE = 0o700
# QEMU runs as another user: it must pass through our folders, but need not list them.
PASSABLE = 0o711
UNFINISHED = ".unfinished-"


def cache_dir() -> Path:
    if under_systemd := os.environ.get("CACHE_DIRECTORY"):
        return Path(under_systemd)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "poollet"


def make_dir(path: Path, mode: int = PASSABLE) -> Path:
    """Makes the folder, and its missing parents as passable. One that exists keeps its mode."""
    if not path.is_dir():
        make_dir(path.parent)
        path.mkdir(mode, exist_ok=True)
        path.chmod(mode)
        sync(path.parent)
    return path


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_file(path: Path, data: bytes, mode: int = 0o600) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=UNFINISHED, delete=False) as draft:
        try:
            draft.write(data)
            draft.flush()
            os.fchmod(draft.fileno(), mode)
            os.fsync(draft.fileno())
            os.replace(draft.name, path)
        except OSError:
            os.unlink(draft.name)
            raise
    sync(path.parent)


@contextlib.contextmanager
def draft_dir(parent: Path) -> Iterator[Path]:
    """A folder to fill and hand to `publish_dir`. Otherwise it goes, even after a crash."""
    make_dir(parent)
    with _locked(parent, fcntl.LOCK_EX):
        for leftover in parent.glob(UNFINISHED + "*/"):
            # Its maker holds the lock for as long as it lives.
            with contextlib.suppress(OSError), _locked(leftover, fcntl.LOCK_EX | fcntl.LOCK_NB):
                shutil.rmtree(leftover)
        draft = Path(tempfile.mkdtemp(dir=parent, prefix=UNFINISHED))
        holder = os.open(draft, os.O_RDONLY)
        fcntl.flock(holder, fcntl.LOCK_EX)
    try:
        yield draft
    finally:
        remove_dir(draft)
        os.close(holder)


@contextlib.asynccontextmanager
async def draft_dir_in_thread(parent: Path) -> AsyncIterator[Path]:
    """`draft_dir`, for code on the event loop."""
    stack = contextlib.ExitStack()
    try:
        yield await in_thread(lambda: stack.enter_context(draft_dir(parent)))
    finally:
        await in_thread(stack.close)


def publish_dir(draft: Path, final: Path) -> None:
    for file in draft.iterdir():
        sync(file)
    draft.chmod(PASSABLE)
    sync(draft)
    draft.rename(final)
    sync(final.parent)


def move(source: Path, target: Path) -> None:
    make_dir(target.parent)
    source.rename(target)
    sync(target.parent)
    sync(source.parent)


def files_under(folder: Path) -> dict[str, Path]:
    """The finished ones, by their names from there."""
    return {
        str(path.relative_to(folder)): path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and UNFINISHED not in str(path.relative_to(folder))
    }


def inside(folder: Path, name: str) -> Path:
    """For a name that comes from elsewhere."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise Transient(f"{name[:80]!r} lies outside its folder")
    return folder / name


def remove_dir(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(path)


def discard_dir(path: Path) -> None:
    """Removes a published folder, so that a crash leaves no half of it under its name."""
    with draft_dir(path.parent) as bin_:
        path.rename(bin_ / path.name)


@contextlib.contextmanager
def sole_user(folder: Path) -> Iterator[None]:
    (folder / "lock").touch(0o600)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_locked(folder / "lock", fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            raise Fatal(
                f"another poollet already uses {folder}: stop it, or choose another --state-dir"
            ) from None
        yield


@contextlib.contextmanager
def _locked(path: Path, how: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def read_limited(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise Fatal(f"{path} is over {quantity(limit)}B")
    return data


def as_text(data: bytes | bytearray) -> str:
    """From UTF-8 or, as PowerShell saves a file, UTF-16."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
