"""Getting into a booted Debian root, by SSH."""

import subprocess

from tests.lab.base import eventually, sh


def ssh_key(folder):
    """Makes a key pair. Gives the private key's path, and the public key."""
    sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    return folder / "key", (folder / "key.pub").read_text()


class Shell:
    """Emulated logins are slow, so commands share one connection."""

    def __init__(self, destination, key):
        settings = {
            "IdentityFile": key,
            "BatchMode": "yes",
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": "/dev/null",
            "LogLevel": "error",
            "ConnectTimeout": 30,
            "ServerAliveInterval": 10,
            "ServerAliveCountMax": 6,
            "ControlMaster": "auto",
            "ControlPath": key.with_name("ssh"),
            "ControlPersist": 120,
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        self._command = ["ssh", "-F", "/dev/null", *options, destination]

    def attempt(self, script, given=""):
        command = [*self._command, script]
        return subprocess.run(command, input=given, capture_output=True, text=True, timeout=1800)

    def at_a_terminal(self, script):
        """The command line for that."""
        return ["ssh", "-tt", *self._command[1:], script]

    def __call__(self, script, given=""):
        done = self.attempt(script, given)
        assert done.returncode == 0, f"{script}: {done.stderr}{done.stdout}"
        return done.stdout.strip()

    def await_boot(self, other_than=""):
        """Gives the boot's ID."""

        def booted():
            boot = self("cat /proc/sys/kernel/random/boot_id")
            return boot != other_than and boot

        return eventually(booted, timeout=900, every=2)
