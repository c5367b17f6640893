"""Backups of the embedded control plane: etcd's own snapshot, and the keys.

Format 1 is a tar file of those files and `backup.json`, which has the SHA-256 of each.
"""

import asyncio
import contextlib
import datetime
import hashlib
import shutil
import tarfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import structlog

from poollet.api.compute import HOLD, Machine
from poollet.base.errors import Fatal, Transient, describe
from poollet.base.files import PRIVATE, draft_dir, draft_dir_in_thread, make_dir, sole_user, sync
from poollet.base.programs import output_of
from poollet.base.tasks import in_thread
from poollet.controlplane.certificates import KEYS
from poollet.controlplane.etcd import require_no_quorum_elsewhere
from poollet.controlplane.etcd_versions import note_version, version_of
from poollet.controlplane.membership import Membership, read_epoch, write_epoch
from poollet.controlplane.programs import find_programs, restore_program
from poollet.kube.client import Kube
from poollet.options import BackupOptions

log = structlog.get_logger()

ETCD_URL = "etcd-url"  # a file, since the port changes with each start
_SNAPSHOT = "etcd.db"
_CONTENTS = "backup.json"
_SCHEDULED = "-scheduled"
_RESTORED = "restored"  # a file, until the first start after a restore
_MAY_HAVE_A_VM = (
    "it comes from a backup, and may have got a VM since. Bind it to the pool where "
    "`poollet machines` shows one, or else remove this annotation"
)


class _Contents(msgspec.Struct):
    format: int
    sha256: dict[str, str] = {}


async def create_backup(options: BackupOptions, suffix: str = "") -> Path:
    folder = options.control_plane_dir
    try:
        url = await in_thread((folder / ETCD_URL).read_text)
    except FileNotFoundError:
        raise Fatal(
            f"no `poollet run --standalone` has run with --state-dir {options.state_dir}"
        ) from None
    name = f"poollet-{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S.%f}"[:-3] + f"Z{suffix}.tar"
    key = folder / "etcd.pem"
    access = "--endpoints", url, "--cert", key, "--key", key, "--cacert", folder / "etcd-ca.crt"
    backups = await in_thread(make_dir, options.backup_folder, PRIVATE)
    async with draft_dir_in_thread(backups) as draft:
        try:
            await _etcdctl(*access, "endpoint", "health")  # a snapshot would wait for ever
            await _etcdctl(*access, "snapshot", "save", draft / _SNAPSHOT)
        except Transient as error:
            raise Transient(f"etcd gives no snapshot; is poollet running? {error}") from None
        await in_thread(_pack, [draft / _SNAPSHOT, *map(folder.joinpath, KEYS)], draft / name)
        await in_thread((draft / name).rename, backups / name)
    await in_thread(sync, backups)
    return backups / name


async def restore_backup(options: BackupOptions, backup: Path) -> Path | None:
    """Changes nothing unless all of it is sound. Gives the place of what it has replaced."""
    try:
        return await _begin_anew(options, lambda new: _unpack(backup, new))
    except (tarfile.TarError, KeyError, ValueError, Transient) as error:
        cause = describe(error)
        raise Fatal(f"{backup} is damaged or no backup, so nothing was changed: {cause}") from None


async def reset(options: BackupOptions) -> Path | None:
    """Makes a cluster of one from this member's own data, as if that were a backup."""
    folder = options.control_plane_dir

    def copy(new: Path) -> None:
        shutil.copy(folder / "etcd/member/snap/db", new / _SNAPSHOT)
        for name in KEYS:
            shutil.copy(folder / name, new)

    # etcd's own --force-new-cluster fails on a member that does not vote.
    return await _begin_anew(options, copy, "--skip-hash-check")


async def _begin_anew(
    options: BackupOptions, fill: Callable[[Path], None], *flags: str
) -> Path | None:
    folder = options.control_plane_dir
    with sole_user(make_dir(options.private_dir, PRIVATE)), draft_dir(folder.parent) as draft:
        new = make_dir(draft / folder.name, PRIVATE)
        await require_no_quorum_elsewhere(folder)
        fill(new)
        programs = await find_programs(log.info, upgrade=True)
        program = restore_program(programs)
        note_version(new, await version_of(programs["etcd"]))
        restore = "snapshot", "restore", new / _SNAPSHOT, "--data-dir", new / "etcd"
        await output_of(program, *restore, *flags, deadline=600)
        (new / _SNAPSHOT).unlink()
        if membership := Membership.load(folder):
            membership.alone().save(new)
        write_epoch(new, max(int(time.time()), read_epoch(folder) + 1))
        (new / _RESTORED).touch()
        for path in (*new.rglob("*"), new):
            sync(path)
        former = None
        if folder.exists():
            former = folder.rename(f"{folder}.{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S}")
        new.rename(folder)
        options.removal_mark.unlink(missing_ok=True)
    sync(folder.parent)
    return former


def refuse_half_a_restore(options: BackupOptions) -> None:
    """It would pass for a first start, and give an empty cluster with new keys."""
    folder = options.control_plane_dir
    if not folder.exists() and (former := sorted(folder.parent.glob(f"{folder.name}.*"))):
        raise Fatal(f"a restore was cut off: run it again, or rename {former[-1]} to {folder.name}")


async def finish_restore(options: BackupOptions, kube: Kube) -> None:
    """Before the scheduler runs, which could give a Machine a second VM on another host."""
    if (marker := options.control_plane_dir / _RESTORED).exists():
        for machine in (await kube.list(Machine))[0]:
            if not machine.pool:
                await kube.patch(machine, {"metadata": {"annotations": {HOLD: _MAY_HAVE_A_VM}}})
        marker.unlink()


async def keep_backing_up(options: BackupOptions) -> None:
    """Goes by the newest one's age, so that frequent restarts do not prevent backups."""
    while options.backup_interval:
        own, age = await in_thread(_scheduled_backups, options)
        await asyncio.sleep(options.backup_interval - max(age, 0))
        try:
            made = await create_backup(options, _SCHEDULED)
            log.info("backed up", file=str(made))
            for old in [*own, made][: -options.backup_keep]:
                await in_thread(old.unlink, missing_ok=True)
        except (Transient, OSError) as error:
            log.warning("can't back up", cause=describe(error))
            await asyncio.sleep(min(600, options.backup_interval))


def _scheduled_backups(options: BackupOptions) -> tuple[list[Path], float]:
    """Them, and the seconds since the newest or, without one, since the cluster was made."""
    own = [each for each in options.list_backups() if each.stem.endswith(_SCHEDULED)]
    last = own[-1] if own else options.control_plane_dir / KEYS[0]
    return own, datetime.datetime.now(datetime.UTC).timestamp() - last.stat().st_mtime


def _pack(files: list[Path], target: Path) -> None:
    contents = target.with_name(_CONTENTS)
    contents.write_bytes(msgspec.json.encode(_Contents(1, {f.name: _digest(f) for f in files})))
    target.touch(0o600)
    with tarfile.open(target, "w") as archive:
        for file in (contents, *files):
            archive.add(file, file.name)
    sync(target)


def _unpack(backup: Path, folder: Path) -> None:
    with tarfile.open(backup, "r:*") as archive:
        for name in (_CONTENTS, _SNAPSHOT, *KEYS):
            source = archive.extractfile(name)
            if not source:
                raise ValueError(f"{name} is no file")
            (folder / name).touch(0o600)
            with contextlib.closing(source), (folder / name).open("wb") as file:
                shutil.copyfileobj(source, file)
            if name == _CONTENTS:
                contents = msgspec.json.decode((folder / name).read_bytes(), type=_Contents)
                if contents.format != 1:
                    raise Fatal(f"{backup} is from a newer poollet: upgrade this one")
            elif _digest(folder / name) != contents.sha256[name]:
                raise ValueError(f"{name} does not match its checksum")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def _etcdctl(*arguments: str | Path) -> None:
    await output_of((await find_programs(log.info))["etcdctl"], *arguments, deadline=600)
