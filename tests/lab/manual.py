"""Runs the manual's commands as they stand, in one shell, on two hosts that have no settings."""

import collections
import contextlib
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from poollet.base.files import cache_dir
from tests.lab.base import ROOT, neighbour_host, process, sh
from tests.lab.host import POOLLET
from tests.lab.mirror import debians_mirror
from tests.lab.sites import OURS, lan, wireguard_link
from tests.lab.virt import Virt

PAGES = "tutorial", "cluster", "migration", "snapshots", "backups", "trash", "tenants"
# These need what later pages make, or end what those need.
_LAST = "After a fire", "Backups of the embedded control plane", "A lost host"
_SCRIPTS = Path(__file__).with_name("manual_host")
_INSTALLING = "1. Install poollet"  # which is left to `./dev host-test`


class Block(NamedTuple):
    page: str
    heading: str
    script: str


def blocks():
    found = []
    for page in PAGES:
        text = next(ROOT.glob(f"docs/**/{page}.md")).read_text()
        for title, script in re.findall(r"^#+ ([^\n]*)|^```sh\n(.*?)^```", text, re.S | re.M):
            if title:
                heading = title
            elif heading != _INSTALLING:
                found.append(Block(page, heading, script))
    return sorted(found, key=lambda b: _LAST.index(b.heading) + 1 if b.heading in _LAST else 0)


class _Host:
    """Its shell and its libvirt share an /etc, a /run, a /var and a name of their own."""

    def __init__(self, number, folder, stack):
        self.name, link = f"host-{number}", f"lan{number}"
        there = stack.enter_context(neighbour_host(link, None, f"192.0.2.1{number}/24"))
        sh("ip", "link", "set", link, "master", "lan")
        self.virt = Virt(folder / f"v{number}")
        self.virt.daemon.command = [*there, "unshare", "--uts", *self.virt.daemon.command]
        stack.enter_context(self.virt.started())
        enter = "nsenter", f"--target={self.virt.log_daemon().pid}"
        given = self.name, self.virt.folder, folder / "share", cache_dir(), ROOT, folder / "mirror"
        sh(*enter, "--all", "sh", _SCRIPTS / "set_up", *given)
        path = f"PATH={folder}/bin:{_SCRIPTS}:{Path(POOLLET).parent}:{os.environ['PATH']}"
        self.as_root = [*enter, "--mount", "--net", "--uts", "unshare", "--mount-proc"]
        self.as_root += ["env", "-i", "--chdir=/var/lib/home", "HOME=/var/lib/home", path]
        stack.enter_context(wireguard_link(self.as_root, self.virt.folder / "wireguard.log"))
        stack.callback(sh, *self.as_root, "systemctl", "stop", "poollet")

    @property
    def log(self):
        file = self.virt.folder / "log/poollet.log"
        return file.read_text() if file.exists() else ""


@contextlib.contextmanager
def two_hosts(folder, disk, guest_ssh=""):
    """`disk` stands for the image's download, and the script `guest_ssh` for a login."""
    (folder / "share").mkdir()
    (folder / "bin").mkdir()
    with lan(), contextlib.ExitStack() as stack:
        stack.enter_context(debians_mirror(folder / "mirror", OURS, disk))
        first, second = hosts = [_Host(number, folder, stack) for number in (1, 2)]
        stack.callback(lambda: print(*(f"{each.name}:\n{each.log}" for each in hosts)))
        (folder / "bin/ssh").write_text(
            "#!/bin/sh\n"
            f'[ "$1" != host-2 ] || {{ shift; exec {shlex.join(second.as_root)} sh -c "$*"; }}\n'
            + (guest_ssh or f'exec {shutil.which("ssh")} "$@"\n')
        )
        (folder / "bin/ssh").chmod(0o755)
        yield first.as_root
        assert not any("Traceback" in each.log for each in hosts)


def follow_manual(folder, disk, chosen, guest_ssh=""):
    """Gives the output under each heading."""
    script = "".join(f"echo {shlex.quote(f'@@ {b.heading}')}\n{b.script}" for b in chosen)
    transcript = folder / "transcript"
    with two_hosts(folder, disk, guest_ssh) as as_root:
        script = "PS4='+ \\t '; set -exo pipefail\n" + script
        with process(*as_root, "bash", "-c", script, log=transcript) as shell:
            try:
                assert shell.wait() == 0, transcript.read_text()[-500:]
            finally:
                print(transcript.read_text())
    said = collections.defaultdict(str)
    without_commands = re.sub(r"(?m)^\++ .*\n", "", transcript.read_text())
    for heading, output in re.findall(r"(?m)^@@ (.*)\n((?:(?!@@ ).*\n)*)", without_commands):
        said[heading] += output
    return dict(said)
