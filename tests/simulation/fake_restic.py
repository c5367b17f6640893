"""One restic repository in memory, in the place of `Repository`."""

import asyncio
import contextlib
import datetime
import io
import json
import os
import tarfile

from poollet.base.errors import Transient
from poollet.base.files import files_under
from poollet.ceph.client import in_memory
from poollet.restic.repository import Listing, Stored


class FakeRestic:
    address = "repository"

    def __init__(self, world):
        self._world = world
        self._stored = {}  # by ID: how it is listed, and its bytes
        self._files = {}  # by ID and path: a file's size and time, and its bytes

    async def listing(self, *tags):
        return Listing([each for each, _ in self._stored.values() if {*tags} <= {*each.tags}], "")

    async def save(self, *arguments, progress, cwd=None, stdin=None):
        await self._take_time("restic backup")
        with self._world.allowed_to_block():
            parent = next((each[9:] for each in arguments if each[:9] == "--parent="), "")
            files = _read(cwd, self._files.get(parent, {})) if cwd else {}
            data = _packed(files) if cwd else os.pread(stdin, 1 << 20, 0)
        tags = [tag for each in arguments if each[:6] == "--tag=" for tag in each[6:].split(",")]
        part = Stored(f"{len(self._world.effects):08}", datetime.datetime.now(datetime.UTC), tags)
        self._stored[part.id] = part, data
        self._files[part.id] = files
        return part.id

    async def are_unchanged(self, older, newer, paths):
        return all(self._files[older].get(each) == self._files[newer][each] for each in paths)

    async def read(self, part, _path):
        return self._stored[part][1]

    async def forget(self, parts):
        self._world.effect("restic forget")
        self._stored = {key: each for key, each in self._stored.items() if key not in parts}

    async def prune(self):
        pass

    def seams(self):
        async def stream(_archive, part, _path, _job, take):
            await self._take_time("restic dump")
            with self._world.allowed_to_block():
                take(io.BytesIO(self._stored[part][1]))

        @contextlib.asynccontextmanager
        async def exported(image, snapshot):
            snapshots = self._world.ceph.snapshots[image.name]
            if snapshot not in snapshots:
                raise Transient(f"{image}: (2) No such file or directory")
            blocks = json.dumps(snapshots[snapshot]).encode()
            with in_memory((bytes(512) + blocks).ljust(4096, b"\0")) as source:
                yield source

        return {
            "poollet.restic.repository.Repository": lambda *_: self,
            "poollet.runtime.backups.uploads.Repository": lambda *_: self,
            "poollet.runtime.backups.download._stream": stream,
            "poollet.runtime.backups.upload._exported": exported,
        }

    async def _take_time(self, effect):
        await asyncio.sleep(self._world.chance.choice((0.01, 0.01, 2)))
        self._world.effect(effect)


def _read(folder, parent):
    files = {}
    for name, path in files_under(folder).items():
        if not path.is_symlink():
            known = parent.get(f"/{name}")
            facts = path.stat().st_size, path.stat().st_mtime_ns
            files[f"/{name}"] = known if known and known[0] == facts else (facts, path.read_bytes())
    return files


def _packed(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, (_, content) in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()
