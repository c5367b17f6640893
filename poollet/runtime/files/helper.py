"""Answers requests for a guest's files, each a line of JSON. It runs without privileges.

The system's Python runs it, since only that has libguestfs, so it imports nothing of poollet.
Its arguments are the descriptor that gets each file's content, and the disks' NBD sockets.
"""

import contextlib
import json
import os
import posixpath
import stat
import sys
from typing import Any

import guestfs

_MOST_ENTRIES = 100_000
_NOT_FILE_SYSTEMS = ("swap", "unknown", "crypto_LUKS", "BitLocker")


class Reader:
    """Shows the files as the guest has them mounted, and each file system under /dev."""

    def __init__(self, sockets: list[str]) -> None:
        guest = self._guest = guestfs.GuestFS(python_return_dict=True)
        guest.set_backend("direct")
        guest.set_memsize(640)
        for path in sockets:
            server = [f"unix:{path}"]
            guest.add_drive_opts("", readonly=True, format="raw", protocol="nbd", server=server)
        guest.launch()
        self._devices = {
            device.removeprefix("/dev/").replace("/", "-"): device
            for device, kind in guest.list_filesystems().items()
            if device.startswith("/dev/") and kind not in _NOT_FILE_SYSTEMS
        }
        self._usual: dict[str, str] = {}
        with contextlib.suppress(RuntimeError, IndexError):
            self._usual = guest.inspect_get_mountpoints(guest.inspect_os()[0])
        self._mounted: dict[str, str] = {}

    def answer(self, question: str, asked: str) -> object:
        """The question is "list", "kind" or "file"."""
        path = posixpath.normpath("/" + asked.lstrip("/"))
        place = posixpath.relpath(path, "/dev" if self._usual else "/")
        if place == ".":
            if not self._devices:
                raise RuntimeError("it has no file system that can be read")
            if question != "list":
                raise RuntimeError(f"name one of its file systems: {', '.join(self._devices)}")
            return [{"name": name, "kind": "folder"} for name in self._devices]
        name, _, rest = place.partition("/")
        if name in self._devices:
            self._mount({"/": self._devices[name]})
            path = f"/{rest}"
        elif self._usual:
            self._mount(self._usual)
        else:
            raise RuntimeError(f"its file systems are: {', '.join(self._devices) or 'none'}")
        try:
            path = self._guest.realpath(self._guest.case_sensitive_path(path))
        except RuntimeError:
            raise RuntimeError(f"there is no {asked}") from None
        if question == "file":
            self._fetch(path)
        if question == "list":
            return self._entries(path)
        return "folder" if self._guest.is_dir(path) else "file"

    def _mount(self, devices: dict[str, str]) -> None:
        """One that fails is an error, as its folder would seem empty."""
        if devices == self._mounted:
            return
        self._mounted = {}
        self._guest.umount_all()
        for point in sorted(devices, key=len):
            try:
                self._guest.mount_ro(devices[point], point)
            except RuntimeError as error:
                hint = "each file system is also under /dev" if len(devices) > 1 else ""
                raise RuntimeError(f"{point} can't be read: {error}. {hint}") from None
        self._mounted = devices

    def _entries(self, path: str) -> list[dict[str, Any]]:
        folder, name = posixpath.split(path)
        names = [name]
        if self._guest.is_dir(path):
            folder, names = path, self._guest.ls(path)
        if len(names) > _MOST_ENTRIES:
            raise RuntimeError(f"it has over {_MOST_ENTRIES} entries: get the whole folder")
        kinds = {stat.S_IFDIR: "folder", stat.S_IFREG: "file", stat.S_IFLNK: "link"}
        return [
            {
                "name": name,
                "kind": kinds.get(stat.S_IFMT(facts["st_mode"]), "other"),
                "size": facts["st_size"],
                "modified": facts["st_mtime_sec"],
            }
            for name, facts in zip(names, self._guest.lstatnslist(folder, names), strict=True)
        ]

    def _fetch(self, path: str) -> None:
        if self._guest.is_dir(path):
            self._guest.tar_out(path, "/dev/stdout", numericowner=True, xattrs=True, acls=True)
        elif self._guest.is_file(path):
            self._guest.download(path, "/dev/stdout")
        else:
            raise RuntimeError("it is neither a file nor a folder")


def main() -> None:
    # libguestfs writes to no other descriptor without opening its file, which we may not.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(int(sys.argv[1]), 1)
    reader = Reader(sys.argv[2:])
    for line in sys.stdin:
        question, path = json.loads(line)
        try:
            answer = {"answer": reader.answer(question, path)}
        except UnicodeError:
            answer = {"error": "it has names that are not UTF-8: get the whole folder"}
        except RuntimeError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
