"""Debian 13 in a folder: to run commands in, or to boot as a disk."""

import os
import shutil
import subprocess
from pathlib import Path

from poollet.base.files import cache_dir
from tests.lab.base import ROOT, sh

# With these, the root reaches the same package sources as this machine, and trusts them.
_SHARED_FILES = (
    "etc/resolv.conf",
    "etc/hosts",
    "etc/pip.conf",
    "usr/local/share/ca-certificates",
)
# The shell stays as the namespace's first process, which must reap orphans.
_ENTER = """
set -e
mount --bind "$1" "$1"
cd "$1"
shift
mount -t proc proc proc
mount --rbind /dev dev
mount --rbind /sys sys
pivot_root . mnt
umount --lazy /mnt
cd /
"$@"
exit
"""
_PASSED_ON = ("http_proxy", "https_proxy", "no_proxy", "term")
_OF_A_CLOUD_GUEST = (
    "linux-image-cloud-amd64",
    "systemd-sysv",
    "dbus",
    "udev",
    "cloud-init",
    "netplan.io",
    "openssh-server",
    "qemu-guest-agent",
    "sudo",
    "e2fsprogs",
    "iproute2",
    "tpm2-tools",
    "cloud-guest-utils",
    "fdisk",
)


class DebianRoot:
    """It is made once for each list of packages, and then kept in the cache."""

    def __init__(self, name, *packages):
        self.path = cache_dir() / f"debian-13-{name}"
        self._packages = ",".join(["ca-certificates", "mount", *packages])

    def make(self):
        made_from = self.path / ".packages"
        if made_from.exists() and made_from.read_text() == self._packages:
            return self
        print(f"building {self.path} with {self._packages}", flush=True)
        shutil.rmtree(self.path, ignore_errors=True)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        sh("mmdebstrap", "--variant=apt", f"--include={self._packages}", "trixie", self.path)
        self.write("usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", 0o755)  # no service starts
        self.write("etc/apt/apt.conf.d/yes", 'APT::Get::Assume-Yes "true";\n')
        self.write("etc/dpkg/dpkg.cfg.d/quick", "force-unsafe-io\n")
        for name in _SHARED_FILES:
            if Path("/", name).exists():
                sh("cp", "-RLT", "--remove-destination", f"/{name}", self.path / name)
        self.run("update-ca-certificates; apt-get update")
        made_from.write_text(self._packages)
        return self

    def write(self, name, text, mode=0o644):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)

    def copy_checkout(self):
        """To /checkout, as it is now. What `./dev` installed there earlier stays."""
        copy = self.path / "checkout"
        copy.mkdir(exist_ok=True)
        sh("rm", "-rf", *(each for each in copy.iterdir() if each.name not in (".venv", ".tools")))
        listed = sh("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0")
        files = [name for name in listed if (ROOT / name).is_file()]
        sh("cp", "-R", "--parents", ".git", *files, copy, cwd=ROOT)

    def command(self, script):
        """The command line that runs a shell script in the root."""
        settings = {name: value for name, value in os.environ.items() if name.lower() in _PASSED_ON}
        settings |= {
            "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
            "HOME": "/root",
            "LANG": "C.UTF-8",
            "DEBIAN_FRONTEND": "noninteractive",
            "SSL_CERT_FILE": "/etc/ssl/certs/ca-certificates.crt",
            "NODE_EXTRA_CA_CERTS": "/etc/ssl/certs/ca-certificates.crt",
        }
        environment = [f"{name}={value}" for name, value in settings.items()]
        namespaces = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
        inside = ["env", "-i", *environment, "sh", "-ec", script]
        return [*namespaces, "sh", "-c", _ENTER, "sh", str(self.path), *inside]

    def run(self, script):
        return sh(*self.command(script), stdin=subprocess.DEVNULL)

    def as_disk(self, path, size):
        """An ext4 file system with a copy of the root. Gives its kernel and initramfs."""
        sh("truncate", "--size", size, path)
        sh("mkfs.ext4", "-q", "-d", self.path, path)
        return max(self.path.glob("boot/vmlinuz-*")), max(self.path.glob("boot/initrd.img-*"))


def cloud_guest():
    """With cloud-init, as a cloud image has it."""
    root = DebianRoot("guest", *_OF_A_CLOUD_GUEST).make()
    root.write("etc/cloud/cloud.cfg.d/seed-only.cfg", "datasource_list: [NoCloud]\n")
    root.write("etc/fstab", "")
    root.write("etc/resolv.conf", "")
    return root
