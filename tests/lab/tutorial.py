"""Runs the commands of docs/tutorial.md in one shell, with the host's folders in a scratch one."""

import os
import re
import shlex
from pathlib import Path

from poollet.standalone.programs import cache_dir
from tests.lab.base import free_ports, sh
from tests.lab.debian import CHECKOUT
from tests.lab.host import POOLLET
from tests.lab.web import Web

IMAGES = "https://cloud.debian.org/images/cloud/trixie/latest/"
IMAGE = "debian-13-genericcloud-amd64.qcow2"
# There is no systemd here. Like the unit, this returns once the pool is registered.
_SYSTEMCTL = """
systemctl() {
    poollet run >poollet.log 2>&1 &
    trap "kill $!; wait $! || true" EXIT
    until grep -q registered poollet.log; do kill -0 $!; sleep 0.2; done
}
"""


def follow_tutorial(folder, virt, disk, ssh):
    """`disk` stands for the download, and the script `ssh` for that program. Gives the output."""
    page = (CHECKOUT / "docs/tutorial.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    web = Web(folder / "web")
    moved = {
        "/etc/poollet": folder,
        "/var/lib/poollet": folder / "state",
        "/var/cache/poollet": cache_dir(),
        IMAGES: web.url(""),
    }
    for path, here in moved.items():
        assert path in script
        script = script.replace(path, shlex.quote(str(here)))
    sh("qemu-img", "convert", "-O", "qcow2", disk, web.folder / IMAGE)

    api_port, *ports = (f"127.0.0.1:{port}" for port in free_ports(4))
    settings = {
        "config": folder / "config.yaml",
        "state_dir": folder / "state",
        "libvirt_uri": virt.uri,
        "standalone_address": api_port,
        "address": ports[0],
        "streaming_address": ports[1],
        "health_probe_bind_address": ports[2],
        "addresses_ip_override": "127.0.0.1",
        "image_local_addresses": "127.0.0.1/32",
    }
    environment = os.environ | {f"POOLLET_{key.upper()}": str(v) for key, v in settings.items()}
    environment["PATH"] = f"{folder}:{Path(POOLLET).parent}:{os.environ['PATH']}"
    environment["HOME"] = str(folder)
    environment["CACHE_DIRECTORY"] = str(cache_dir())
    (folder / "ssh").write_text(f"#!/bin/sh\n{ssh}\n")
    (folder / "ssh").chmod(0o755)
    with web.started():
        return sh("bash", "-ec", _SYSTEMCTL + script, cwd=folder, env=environment)
