"""A standalone host with no flags but its places, and its users at other computers."""

import base64
import contextlib
import json
import os
import shutil
import signal
import subprocess

import yaml

from tests.lab.base import eventually, free_ports, unique
from tests.lab.cluster import Api
from tests.lab.host import POOLLET, Daemon, poollet
from tests.lab.images import COMMAND_LINE, guest_files
from tests.lab.virt import Guest

# As a Mac has it.
_WITHOUT_LINUX = """
import sys
sys.modules.update(dict.fromkeys(["libvirt", "libvirt_qemu", "pyroute2", "rattler", "virt"]))
"""


class User:
    """Has a kubeconfig and a home, and none of a host's Python packages."""

    def __init__(self, folder, kubeconfig):
        self.home = folder / unique("home")
        (self.home / ".kube").mkdir(parents=True)
        (self.home / ".kube/config").write_text(kubeconfig)
        (self.home / "sitecustomize.py").write_text(_WITHOUT_LINUX)
        self.environment = os.environ | {"HOME": str(self.home), "PYTHONPATH": str(self.home)}
        self.environment["PATH"] = f"{self.home}:{os.environ['PATH']}"
        # ssh goes by the password file, not by $HOME.
        own_files = f"-F /dev/null -oUserKnownHostsFile={self.home}/known_hosts -oBatchMode=yes"
        (self.home / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} {own_files} "$@"\n')
        (self.home / "ssh").chmod(0o755)

    def attempt(self, *arguments, given=""):
        command = [POOLLET, *map(str, arguments)]
        return subprocess.run(
            command, input=given, capture_output=True, text=True, env=self.environment, timeout=3600
        )

    def interrupted_once(self, condition, *arguments, by=signal.SIGINT, then=lambda: True):
        """Signals a command once the condition holds, and `then` too. Gives its standard error."""
        how = {"env": self.environment, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([POOLLET, *map(str, arguments)], **how) as command:
            try:
                eventually(condition, every=0.02)
                command.send_signal(signal.SIGSTOP)
                eventually(then)
            finally:
                command.send_signal(by)
                command.send_signal(signal.SIGCONT)
            return command.communicate()[1]

    def __call__(self, *arguments):
        done = self.attempt(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refused(self, *arguments):
        done = self.attempt(*arguments)
        assert done.returncode, done.stdout
        assert "Traceback" not in done.stderr, done.stderr
        return done.stderr

    def rows(self, *arguments):
        return {row["name"]: row for row in json.loads(self("list", "-ojson", *arguments))}


class Standalone(Daemon):
    pool = "alone"

    def __init__(self, folder, virt, **flags):
        self.folder, self.virt, self.state_dir = folder, virt, folder / "state"
        self.api_port, *ports = free_ports(3)
        places = {
            "standalone": "true",
            "pool_name": self.pool,
            "state_dir": self.state_dir,
            "libvirt_uri": virt.uri,
            "standalone_address": f"127.0.0.1:{self.api_port}",
            "address": f"127.0.0.1:{ports[0]}",
            "streaming_address": f"127.0.0.1:{ports[1]}",
            "health_probe_bind_address": 0,
            "addresses_ip_override": "127.0.0.1",
            "image_local_addresses": "127.0.0.1/32",
        }
        super().__init__([POOLLET, "run"], folder, places | flags)

    @contextlib.contextmanager
    def started(self):
        self.launch().await_log("registered")
        kubeconfig = (self.state_dir / "kubeconfig").read_text()
        self.operator = User(self.folder, kubeconfig)
        config = yaml.safe_load(kubeconfig)
        user, cluster = config["users"][0]["user"], config["clusters"][0]["cluster"]
        files = {
            "ca.crt": [cluster["certificate-authority-data"]],
            "admin.pem": [user["client-certificate-data"], user["client-key-data"]],
        }
        for name, parts in files.items():
            (self.folder / name).write_bytes(b"".join(map(base64.b64decode, parts)))
        self.api = Api(cluster["server"], self.folder / "ca.crt", self.folder / "admin.pem")
        try:
            yield self
        finally:
            self.stop()
            self.virt.clear()
            print(self.log)
        assert "Traceback" not in self.log

    def cli(self, *arguments):
        return poollet(*arguments, f"--state-dir={self.state_dir}")

    def import_tiny_guest(self, name):
        files = [f"--{part}={guest_files() / part}" for part in ("kernel", "initramfs")]
        done = self.cli("image", "import", name, *files, f"--command-line={COMMAND_LINE}")
        assert done.returncode == 0, done.stderr

    def guest(self, name, namespace="default"):
        return Guest(self.virt, self.api.inside(namespace).status(name)["machineID"].split("/")[-1])

    def tenant(self, name, *quota):
        return User(self.folder, self.operator("tenant", "create", name, *quota))
