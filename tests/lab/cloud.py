"""Sites under one control plane, and guests that notice any harm from a move between them."""

import contextlib
import functools
import signal
import threading

import libvirt
import psutil

from tests.lab.base import eventually, unique
from tests.lab.ceph import Ceph
from tests.lab.controller import Controller, ephemeral_nic
from tests.lab.host import POOLLET, empty_disk
from tests.lab.sites import OURS, lan_with_sites
from tests.lab.standalone import User
from tests.lab.virt import Guest

# Each round adds a numbered block to each disk, and reads the one before from the disk itself.
_WRITER = (
    "(n=0; while :; do n=$((n+1)); for d in {disks}; do "
    "echo $n | dd of=$d seek=$n conv=fsync,sync,notrunc 2>/dev/null; done; "
    "echo 3 >/proc/sys/vm/drop_caches; for d in {disks}; do "
    "[ $(dd if=$d skip=$n count=1 2>/dev/null | head -n1) = $n ] || touch /lost; done; "
    "echo $n >/count.new; mv /count.new /count; sleep {rest}; done) & true"
)
# Small, since a migration that is made to crawl does so over a disk's holes too.
_ROOT_SIZES = {"tiny": {"sizeLimit": "1Mi"}, "agent": {"sizeLimit": "4Mi"}}


@contextlib.contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGCONT)


class Cloud:
    def __init__(self, folder, cluster, stack, count, program=POOLLET, **flags):
        self.folder, self.cluster, self._stack = folder, cluster, stack
        self.api = cluster.api
        self.sites = stack.enter_context(lan_with_sites(folder, count))
        self.controller = stack.enter_context(Controller(cluster).started())
        self.operator = User(folder, cluster.kubeconfig.read_text())
        for site in self.sites:
            site.command[-2] = program
            site.launch(kubeconfig=cluster.kubeconfig_by_way_of(OURS, site.pool), **flags)
        self.api.put("Network", "net")
        self.api.put("Prefix", "net", spec={"prefix": "10.1.0.0/24"})
        self.await_ready()

    @functools.cached_property
    def ceph(self):
        return self._stack.enter_context(Ceph(self.folder / "ceph", OURS).started())

    def await_ready(self):
        def is_ready(site):
            pool = self.api.get("MachinePool", site.pool) or {}
            can_migrate = "poollet.dev/max-migrations" in pool["metadata"]["annotations"]
            return can_migrate and pool["status"]["state"] == "Ready"

        eventually(lambda: all(map(is_ready, self.sites)))

    def machine(self, name, site, volumes=(), image="tiny", metadata=None, **spec):
        root = (
            [{"name": "root", "localDisk": {"image": image, **_ROOT_SIZES.get(image, {})}}]
            if image
            else []
        )
        spec = {
            "machineClassRef": {"name": "tiny"},
            "machinePoolRef": {"name": site.pool},
            "volumes": [*root, *volumes],
            "networkInterfaces": [ephemeral_nic("eth0", "net")],
            **spec,
        }
        self.api.put("Machine", name, metadata, spec=spec)
        return Traveller(self, name)

    def writer(self, name, site, volumes=(), rest=0.5, **more):
        """It writes to its disk odb, and to each of `volumes`."""
        traveller = self.machine(name, site, [empty_disk("data", "4Mi"), *volumes], **more)
        return traveller.start_writing(1 + len(volumes), rest)

    def delete(self, *travellers):
        """For good."""
        for each in travellers:
            purge = {"annotations": {"poollet.dev/skip-trash": "true"}}
            self.api.patch("Machine", each.name, metadata=purge)
            self.api.delete("Machine", each.name)
        for each in travellers:
            self.api.await_gone("Machine", each.name)

    def order(self, traveller, target, **spec):
        name = unique(traveller.name)
        spec |= {"machineRef": {"name": traveller.name}, "machinePoolRef": {"name": target.pool}}
        self.api.put("MachineMigration", name, spec=spec)
        return name

    @contextlib.contextmanager
    def copying(self, traveller, target):
        """A migration that crawls. Gives its name, and a function that lets it go at full speed."""
        source = traveller.guest

        def set_speed(mebibytes):
            with contextlib.suppress(libvirt.libvirtError):
                source.domain.migrateSetMaxSpeed(mebibytes)

        def is_copying_memory():
            with contextlib.suppress(libvirt.libvirtError):
                return source.domain.jobStats().get("memory_processed")
            return False

        set_speed(2)
        name = self.order(traveller, target)
        eventually(is_copying_memory, every=0.1)
        try:
            yield name, lambda: set_speed(1 << 20)
        finally:
            set_speed(1 << 20)

    def await_migration(self, name, holds):
        """Gives its status."""

        def reached():
            status = self.api.get("MachineMigration", name)["status"]
            assert holds(status), status
            return status

        return eventually(reached, 180)

    def outcome(self, name):
        return self.await_migration(name, lambda s: s["phase"] in ("Succeeded", "Failed"))

    def assert_no_tracebacks(self):
        assert not any("Traceback" in each.log for each in (*self.sites, self.controller))


class Traveller:
    """A Machine, wherever it is."""

    def __init__(self, cloud, name):
        self.cloud, self.name = cloud, name
        self._disks = []

    @property
    def site(self):
        pool = self.cloud.api.get("Machine", self.name)["spec"]["machinePoolRef"]["name"]
        return next(each for each in self.cloud.sites if each.pool == pool)

    @functools.cached_property
    def id(self):
        return eventually(lambda: self.cloud.api.status(self.name)["machineID"].rpartition("/")[2])

    @property
    def guest(self):
        return self.on(self.site)

    @property
    def address(self):
        return self.cloud.api.get("NetworkInterface", f"{self.name}-eth0")["status"]["ips"][0]

    def on(self, site):
        return Guest(site.virt, self.id)

    def await_boot(self, count=1):
        self.cloud.api.await_state(self.name, "Running")
        guest = self.guest.await_boot(count)

        def has_address():
            assert guest.serial_log.count("has address") >= count, guest.serial_log + self.site.log
            return True

        eventually(has_address, every=0.2)
        return self

    def start_writing(self, count, rest):
        self._disks = [f"od{letter}" for letter in "bcd"[:count]]
        self._rest = rest
        return self.await_boot().resume_writing()

    def resume_writing(self):
        """After a boot. It counts from 1 again."""
        guest = self.guest
        disks = " ".join(map(guest.disk, self._disks))
        guest.run(_WRITER.format(disks=disks, rest=self._rest))
        eventually(self.rounds)
        return self

    def rounds(self):
        said = self.guest.run("cat /count 2>/dev/null")
        return int(said) if said.isdigit() else 0

    def assert_unharmed(self):
        """It is the same boot, it still writes, and its disks have all that it ever wrote."""
        self.cloud.api.await_state(self.name, "Running")
        eventually(lambda: self.state_on(self.site) == libvirt.VIR_DOMAIN_RUNNING)
        rounds = self.rounds()
        assert rounds, "the guest has restarted"
        eventually(lambda: self.rounds() > rounds)
        assert "No such file" in self.guest.run("ls /lost")
        self.assert_disks_have(rounds)

    def assert_disks_have(self, rounds):
        guest = self.guest
        expected = guest.run(f"seq {rounds} | md5sum")
        for disk in map(guest.disk, self._disks):
            blocks = f"dd if={disk} skip=1 count={rounds} 2>/dev/null"
            assert guest.run(f"{blocks} | tr -d '\\0' | md5sum") == expected

    def elsewhere(self):
        return next(each for each in self.cloud.sites if each is not self.site)

    def assert_only_on(self, site):
        assert self.site is site
        for other in self.cloud.sites:
            if other is not site:
                eventually(lambda other=other: other.traces_of(self.id) == [])

    def state_on(self, site):
        with contextlib.suppress(libvirt.libvirtError):
            return self.on(site).domain.state()[0]
        return None

    @contextlib.contextmanager
    def never_twice(self):
        done, twice = threading.Event(), []

        def is_running(site):
            with (
                contextlib.suppress(libvirt.libvirtError),
                contextlib.closing(libvirt.open(site.virt.uri)) as connection,
            ):
                state = connection.lookupByUUIDString(self.id).state()[0]
                return state == libvirt.VIR_DOMAIN_RUNNING
            return False

        def watch():
            while not done.wait(0.1):
                running = [site for site in self.cloud.sites if is_running(site)]
                # Looks take time, in which it may move.
                if len(running) > 1 and all(map(is_running, running)):
                    twice.append(running)

        assert self.id
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()
        assert not twice, "two copies ran"

    def connect_to(self, peer):
        """It sends numbers over one TCP connection."""
        peer.guest.run("(sleep 99999 | nc -l -p 7000 >/got) & true")
        eventually(lambda: ":7000" in peer.guest.run("netstat -ltn"))
        counter = "n=0; while :; do n=$((n+1)); echo $n; sleep .5; done"
        self.guest.run(f"({counter}) | nc {peer.address} 7000 & true")
        self.assert_still_connected_to(peer)

    def assert_still_connected_to(self, peer):
        def last():
            return int(peer.guest.run("tail -n1 /got") or 0)

        before = last()
        eventually(lambda: last() > before + 1)
        assert peer.guest.run("awk '$1 != NR' /got") == ""
