"""The host's root, with poollet installed from its package as the tutorial says."""

import re
import shutil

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
    "openvswitch-switch",
    "ovn-host",
)


def installation_lines():
    return re.search(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)[1]


def root_with_poollet(package):
    """The packages of an earlier run stay, which saves minutes. Its poollet does not."""
    root = DebianRoot("host", *_BASE).make()
    root.write("etc/apt/apt.conf.d/lean", 'APT::Install-Recommends "false";\n')
    root.run("dpkg --purge poollet; rm -rf /root/*.deb /etc/poollet")
    shutil.copy(package, root.path / "root")
    root.run(f"cd /root\n{installation_lines()}\n! command -v gcc pip")
    return root
