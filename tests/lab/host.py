"""poollet, run as its users run it."""

import contextlib
import os
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import requests

from iri.client import GrpcRuntime
from iri.server import is_served
from tests.lab.base import Blocking, entered, eventually, free_ports, process, unique
from tests.lab.virt import Guest

POOLLET = str(Path(sys.executable).with_name("poollet"))


def poollet(*arguments, prefix=(), **options):
    command = [*prefix, POOLLET, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def as_flags(flags):
    return [f"--{name.replace('_', '-')}={v}" for name, v in flags.items() if v is not None]


def seeing(path, at):
    """The prefix of a command that finds `path` in the place of `at`."""
    return ["unshare", "--mount", "sh", "-c", f'mount --bind {path} {at} && exec "$@"', "sh"]


class Daemon:
    def __init__(self, command, folder, flags):
        self.command, self.flags = command, flags
        self.log_file = folder / f"{unique(Path(command[-1]).name)}.log"
        self._stack = contextlib.ExitStack()
        self.process = None
        self.umask = 0o077  # the strictest must not keep QEMU from its files
        self.environment = dict(os.environ)

    def launch(self, **flags):
        self.flags |= flags
        started = process(
            *self.command,
            *as_flags(self.flags),
            log=self.log_file,
            umask=self.umask,
            cwd="/",  # as under systemd; in the checkout, its packages would hide a release's
            env=self.environment,
        )
        self.process = self._stack.enter_context(started)
        return self

    def seeing(self, path, at):
        """From its next start on, it finds `path` in the place of `at`."""
        self.command = [*seeing(path, at), *self.command]
        return self

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(30) == 0, self.log
        self.kill()

    def kill(self):
        self._stack.close()

    @property
    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    def await_log(self, text, count=1):
        def said():
            if self.log.count(text) < count and self.process.poll() is not None:
                raise RuntimeError(f"it ended: {self.log}")
            return self.log.count(text) >= count

        eventually(said)


class Host(Daemon):
    """`poollet run`, with no more rights than `poollet manifests rbac` gives."""

    def __init__(self, folder, cluster, virt, registry, api, **flags):
        self.pool = flags.get("pool_name") or unique("pool")
        self.cluster, self.virt, self.api, self.registry = cluster, virt, api, registry
        self.state_dir = folder / unique("state")
        self.port, self.health_port, self.metrics_port, console_port = free_ports(4)
        defaults = {
            "pool_name": self.pool,
            "kubeconfig": flags.get("kubeconfig") or cluster.pool_kubeconfig(self.pool),
            "state_dir": self.state_dir,
            "libvirt_uri": virt.uri,
            "insecure_registry": registry.address,
            "address": f"127.0.0.1:{self.port}",
            "health_probe_bind_address": f"127.0.0.1:{self.health_port}",
            "streaming_address": f"127.0.0.1:{console_port}",
            "addresses_ip_override": "127.0.0.1",
            "cpu_overcommit": 16,
            "reserved_memory": "256Mi",
            "gc_vm_graceful_shutdown_timeout": "60s",
        }
        super().__init__([POOLLET, "run"], folder, defaults | flags)

    def start(self, **flags):
        before = self.log.count("registered")
        self.launch(**flags).await_log("registered", before + 1)
        return self

    def cli(self, *arguments):
        return poollet(*arguments, f"--state-dir={self.state_dir}")

    def https_session(self):
        return https_session(self.state_dir)

    def machine(self, name, volumes=(), nics=(), image="", size="tiny", metadata=None, **spec):
        """`image=None` leaves out the boot disk, for tests that need a VM but no guest."""
        image = self.registry.guest if image == "" else image
        root = [{"name": "root", "localDisk": {"image": image}}] if image else []
        spec |= {
            "machineClassRef": {"name": size},
            "machinePoolRef": {"name": self.pool},
            "volumes": [*root, *volumes],
            "networkInterfaces": list(nics),
        }
        return self.api.put("Machine", name, metadata, spec=spec)

    def idler(self, name, *args, **kwargs):
        """A Machine whose guest halts at once. It costs no CPU, and answers no request."""
        return self.machine(name, *args, image=self.registry.idler, **kwargs)

    def edit(self, name, **spec):
        return self.api.patch("Machine", name, spec=spec)

    def set_volumes(self, name, *volumes):
        listed = self.api.get("Machine", name)["spec"]["volumes"]
        self.edit(name, volumes=[*(each for each in listed if each["name"] == "root"), *volumes])

    def guest(self, name, state="Running"):
        return Guest(self.virt, self.api.await_state(name, state)["machineID"].partition("://")[2])

    def boot(self, name, *args, **kwargs):
        self.machine(name, *args, **kwargs)
        return self.guest(name).await_boot()

    def power_cycle(self, name):
        guest = self.guest(name)
        boots = guest.serial_log.count("Hello from")
        self.edit(name, power="Off")
        self.api.await_state(name, "Shutdown")
        self.edit(name, power="On")
        return self.guest(name).await_boot(boots + 1)

    def pool_status(self):
        return self.api.get("MachinePool", self.pool)["status"]

    def allocatable(self, size="tiny"):
        return int(self.pool_status()["allocatable"][f"class/machine.{size}"])

    def await_heartbeats(self, count=2):
        """Time passes, measured by the agent's own loop."""

        def beats():
            return self.cluster.requests_of(self.pool).count(("patch", "leases", self.pool))

        before = beats()
        eventually(lambda: beats() >= before + count, every=0.2)


@contextlib.contextmanager
def runtime_client(socket):
    eventually(lambda: is_served(socket))
    with entered(lambda: GrpcRuntime(socket)) as client:
        yield Blocking(client)


def empty_disk(name, size="8Mi", **more):
    return {"name": name, "emptyDisk": {"sizeLimit": size}, **more}


def https_session(state_dir):
    """Trusts the pool's own certificate, and no other."""
    pinned = ssl.create_default_context(cafile=state_dir / "private/serving.pem")
    pinned.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    adapter, session = requests.adapters.HTTPAdapter(), requests.Session()
    adapter.init_poolmanager(1, 1, ssl_context=pinned)
    session.mount("https://", adapter)
    session.trust_env = False
    return session
