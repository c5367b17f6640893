"""The host's root, with poollet installed by the lines of docs/how-to/installing.md."""

import re

from tests.lab.base import ROOT
from tests.lab.debian import DebianRoot

# What an installed Debian has before the page's first line, and the tests' way in.
_BASE = (
    "linux-image-amd64",
    "systemd-sysv",
    "dbus",
    "udev",
    "apparmor",
    "iproute2",
    "firewalld",
    "openssh-server",
    "restic",
    "openvswitch-switch",
    "ovn-host",
)
_WHEEL = "/root/wheel/poollet-*.whl"


def installation_lines():
    page = (ROOT / "docs/how-to/installing.md").read_text()
    return re.search(r"## With systemd.*?```sh\n(.*?)```", page, re.DOTALL)[1]


def root_with_poollet(wheel):
    """The packages of an earlier run stay, which saves minutes. Its poollet does not."""
    root = DebianRoot("host", *_BASE).make()
    root.copy_checkout()
    root.run("rm -rf /root/wheel /opt/poollet /usr/local/bin/poollet /etc/poollet")
    (root.path / "root/wheel").mkdir()
    (root.path / "root/wheel" / wheel.name).write_bytes(wheel.read_bytes())
    lines, replaced = re.subn(
        r"(pip install .*) \.$", rf"\1 {_WHEEL}", installation_lines(), flags=re.M
    )
    assert replaced == 1
    root.run(f"cd /checkout\n{lines}")
    return root
