"""Hosts on one LAN, each in a network namespace of its own, with its own libvirtd."""

import contextlib
import json
import os
from pathlib import Path

import libvirt

from iri.images import Reference
from iri.keys import WIREGUARD_LINK
from poollet.base.pki import Identity
from poollet.images.cache import ImageCache
from poollet.images.options import ImageOptions
from tests.lab.base import eventually, neighbour_host, process, sh, unique
from tests.lab.cluster import Api
from tests.lab.host import POOLLET, Daemon, poollet, seeing
from tests.lab.images import COMMAND_LINE, guest_files, halting_kernel
from tests.lab.virt import Virt

OURS = "192.0.2.1"  # the tests' own address there


class Site(Daemon):
    def __init__(self, number, folder, stack):
        self.pool, self.link, self.address = f"host-{number}", f"lan{number}", f"192.0.2.1{number}"
        self.there = stack.enter_context(neighbour_host(self.link, None, f"{self.address}/24"))
        sh("ip", "link", "set", self.link, "master", "lan")
        self.virt, self.state = Virt(folder / f"v{number}"), folder / self.pool
        self.virt.daemon.command = [*self.there, *self.virt.daemon.command]
        stack.enter_context(self.virt.started())
        self.there = [*self.there, *seeing(self.virt.folder / "run", "/run")]
        stack.enter_context(wireguard_link(self.there, self.virt.folder / "wireguard.log"))
        files = {part: guest_files() / part for part in ("kernel", "initramfs")}
        self.import_image("tiny", files, COMMAND_LINE)
        (folder / "idler").write_bytes(halting_kernel())
        self.import_image("idler", {"kernel": folder / "idler"})
        flags = {
            "pool_name": self.pool,
            "state_dir": self.state,
            "libvirt_uri": self.virt.uri,
            "network_interface_plugin_name": "bridge",
            "reserved_memory": "256Mi",
            "libvirt_tpm_dir": self.virt.folder / "lib/libvirt/swtpm",
            "heartbeat_interval": "1s",
            "heartbeat_lease_duration": "8s",
        }
        super().__init__([*self.there, POOLLET, "run"], folder, flags)
        stack.callback(lambda: print(self.pool, self.log))
        stack.callback(self.kill)

    def import_image(self, name, files, command_line=""):
        ImageCache(ImageOptions(state_dir=self.state)).add(
            Reference.parse(name), files, command_line
        )

    def start(self, **flags):
        before = self.log.count("registered")
        self.launch(**flags).await_log("registered", before + 1)
        return self

    def restart(self, **flags):
        self.kill()
        return self.start(**flags)

    @contextlib.contextmanager
    def cut_off(self):
        sh("ip", "link", "set", self.link, "down")
        try:
            yield
        finally:
            sh("ip", "link", "set", self.link, "up")

    def lose_power(self):
        """Its next start is in another boot."""
        self.kill()
        for domain in self.virt.connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE):
            domain.destroy()
        self.boot_anew()

    def boot_anew(self):
        boot_id = self.state.parent / f"{self.pool}.boot"
        if not boot_id.exists():
            self.seeing(boot_id, "/proc/sys/kernel/random/boot_id")
        boot_id.write_text(unique("boot"))

    def admin(self):
        """Of its embedded control plane."""
        keys = self.state / "private/control-plane"
        admin = Identity.load(keys / "ca.pem").issue("admin", "system:masters")
        server = f"https://{self.address}:6443"
        return Api(server, keys / "ca.crt", admin.save(self.state / "admin.pem"))

    def vms(self):
        return {row["name"]: row for row in json.loads(self.cli("machines", "-ojson").stdout)}

    def traces_of(self, machine_id):
        """All that this host has of a VM, also in its trash."""
        connection = self.virt.connection
        found = [each for each in self.virt.domain_ids() if each == machine_id]
        found += [each for each in connection.listNWFilters() if machine_id in each]
        found += self.state.glob(f"**/*{machine_id}*")
        found += self.state.glob("moves/*")
        return found + list(self.virt.folder.glob(f"lib/libvirt/swtpm/{machine_id}"))

    def cli(self, *arguments):
        return poollet(*arguments, f"--state-dir={self.state}", prefix=self.there)

    def type(self, line):
        path = f"{Path(POOLLET).parent}:{os.environ['PATH']}"
        own = {"PATH": path, "POOLLET_POOL_NAME": self.pool, "POOLLET_STATE_DIR": str(self.state)}
        sh(*self.there, "sh", "-c", line, env=own)


@contextlib.contextmanager
def wireguard_link(there, log):
    """For a kernel that can't make one. Its socket needs a /run of the host's own."""
    with process(*there, "wireguard-go", "-f", WIREGUARD_LINK, log=log):
        eventually(lambda: WIREGUARD_LINK in sh(*there, "wg", "show", "interfaces"))
        yield


@contextlib.contextmanager
def lan():
    sh("ip", "link", "add", "lan", "up", "type", "bridge")
    try:
        sh("ip", "addr", "add", f"{OURS}/24", "dev", "lan")
        yield
    finally:
        sh("ip", "link", "del", "lan")


@contextlib.contextmanager
def lan_with_sites(folder, count):
    with lan(), contextlib.ExitStack() as stack:
        yield [Site(number, folder, stack) for number in range(1, count + 1)]
