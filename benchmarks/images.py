"""A large image."""

import contextlib
import hashlib
import os
import shutil

import requests

from benchmarks.contenders import AGENTS, Agent
from benchmarks.lab import halt_new_guests
from benchmarks.results import FLOOR, Row

SIZE = 2 << 30


def large_image(lab):
    first = Row("first boot from a 2 GiB image")
    later, tiny = Row("each later boot from it"), Row("a later boot from a 48 MiB image")
    source = shutil.copy(lab.uefi_disk, lab.folder / "large")
    with source.open("r+b") as file:
        file.seek(48 << 20)
        file.writelines([os.urandom(1 << 20)] * ((SIZE >> 20) - 48))
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    large = lab.registry.push("large", {"rootfs": source})
    small = lab.registry.push("small", {"rootfs": lab.uefi_disk})
    source.unlink()

    def download(row):
        url = f"http://{lab.registry.address}/v2/large/blobs/sha256:{digest}"
        with row.timing(FLOOR), source.open("wb") as file:
            hashed = hashlib.sha256()
            for chunk in requests.get(url, stream=True).iter_content(1 << 20):
                hashed.update(chunk)
                file.write(chunk)
            os.fsync(file.fileno())
        source.unlink()
        os.sync()

    for name in AGENTS * 3:
        with contextlib.ExitStack() as stack:
            agent = Agent(lab, name, stack)
            halt_new_guests(agent.virt)
            agent.create(Row(""), "warm", small)
            # In a VM, memory that was free for long is slow to touch: each follows a like job.
            download(Row(""))
            download(first)
            for number, (row, image) in enumerate([(first, large), (later, large), (tiny, small)]):
                agent.create(row, f"web-{number}", image)
                os.sync()
        shutil.rmtree(agent.host.folder)
    return first, later, tiny
