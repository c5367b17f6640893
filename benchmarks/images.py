"""A large image."""

import hashlib
import os
import re
from pathlib import Path

import requests

from benchmarks.bench import Row, attached, timed, timed_until

SIZE = 2 << 30


def large_image(bench):
    first = Row("first disk from a 2 GiB image; the floor downloads, hashes and syncs", "ms")
    later = Row("create to Attached, a later disk from it", "ms")
    growth = Row("peak memory that the pull adds", "MiB")
    source, block = bench.folder / "large", os.urandom(1 << 20)
    with source.open("wb") as file:
        file.writelines([block] * (SIZE >> 20))
    image = bench.registry.push("large", {"rootfs": source})

    with source.open("r+b") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        file.truncate(0)
    os.sync()
    with timed(first.floor), source.open("wb") as file:
        url, hashed = (
            f"http://{bench.registry.address}/v2/large/blobs/sha256:{digest}",
            hashlib.sha256(),
        )
        for chunk in requests.get(url, stream=True).iter_content(1 << 20):
            hashed.update(chunk)
            file.write(chunk)
        os.fsync(file.fileno())
    source.unlink()

    with bench.host() as host:
        host.start().machine("warm", power="Off")
        host.api.await_devices("warm", "root")
        before = _peak_memory(host.process.pid)
        for number in range(6):
            samples = (later if number else first).poollet
            with timed_until(host.api, f"web-{number}", attached("root"), samples):
                host.machine(f"web-{number}", image=image, power="Off")
        growth.poollet.append(_peak_memory(host.process.pid) - before)
    return first, growth, later


def _peak_memory(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
