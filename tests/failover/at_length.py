"""The targets of failover, with the default heartbeat. `./dev failover-test` runs them."""

import contextlib
import itertools
import os
import random
import threading
import time
from pathlib import Path

import psutil
import pytest

from poollet.demo.tiny_guest import GREETING
from tests.lab.base import eventually, sh
from tests.lab.rack import DEFAULT_HEARTBEAT

FLAGS = DEFAULT_HEARTBEAT
FAULTS = int(os.environ.get("FAULTS", 100))
_FIRMWARE_BEGINS = "\x1b[2J"
pytestmark = pytest.mark.timeout(3 * 3600)


def is_switching(hosts):
    with contextlib.suppress(psutil.Error):
        daemons = (
            psutil.Process(each.process.pid) for each in hosts.sites if each not in hosts.off
        )
        children = (child for each in daemons for child in each.children(recursive=True))
        return any(child.name().startswith("fence_") for child in children)
    return True


class Writer:
    """A guest on Ceph. Each boot of it goes on after the last record on its disk."""

    def __init__(self, room):
        self.room, self.synced = room, 0
        self._boots, self._qemu = [], None
        self.guest = room.machine("writer", room.hosts.sites[0])
        self.resume()

    def resume(self):
        """If it has booted anew. All that it has synced must be there."""
        room = self.room
        guest = self.guest = room.guest("writer")
        self._log = Path(guest.xml.find("devices/serial/log").get("file"))
        if (qemu := guest.qemu) == self._qemu:
            return
        eventually(self._has_booted, 120, every=0.3)  # a key would stop its boot loader
        boot = eventually(lambda: guest.run("cut -c1-8 /proc/sys/kernel/random/boot_id"))
        if boot not in self._boots:
            records = room.records_in(guest)
            assert len(records) >= self.synced, "a synced write was lost"
            self._boots.append(boot)
            room.start_writing(guest, last=len(records), rest=2)
        self._qemu = qemu

    def recover(self):
        """An order that was under way when a fault ended may yet switch a host off."""
        room = self.room
        while True:
            orders = sum(each.orders for each in room.powers.values())
            try:
                eventually(lambda: not is_switching(room.hosts), every=0.3)
                room.settle()
                eventually(lambda: self.copies() == [room.site_of("writer")])
                return self.resume()
            except Exception:
                if orders == sum(each.orders for each in room.powers.values()):
                    raise

    def _has_booted(self):
        is_current = self._log.stat().st_mtime > self.guest.qemu.create_time() + 1
        return is_current and GREETING in self.guest.serial_log.rpartition(_FIRMWARE_BEGINS)[2]

    def note_synced(self):
        self.synced = max(self.synced, self.room.last_synced(self._log.read_text(errors="replace")))

    def assert_never_twice(self):
        """Two copies would have written over each other's records."""
        writers = [boot for boot, _ in itertools.groupby(self.room.records_in(self.guest))]
        assert writers == [each for each in self._boots if each in writers]

    def copies(self):
        def runs(site):
            domains = site.virt.connection.listAllDomains()
            return any(each.isActive() and each.UUIDString() == self.guest.id for each in domains)

        return list(filter(runs, self.room.hosts.sites))


@pytest.fixture(scope="module")
def writer(room):
    return Writer(room)


@contextlib.contextmanager
def writes_to(hosts):
    """All the while. At the end, each that was acknowledged must be there."""
    acknowledged, done = [], threading.Event()

    def write():
        while not done.wait(0.1):
            acknowledged.append(hosts.seconds_until_a_write())

    (thread := threading.Thread(target=write)).start()
    try:
        yield acknowledged
    finally:
        done.set()
        thread.join()
    stored = {each["metadata"]["name"] for each in hosts.api.list("ConfigMap")}
    assert {name for _, name in acknowledged} <= stored


@pytest.mark.parametrize("role", ["leader", "voter"])
def test_a_write_succeeds_within_10_seconds_of_a_members_death(room, role):
    hosts = room.hosts
    leader = hosts.etcd_leader()
    victim = leader if role == "leader" else next(s for s in hosts.sites if s is not leader)
    room.operator("pools")
    with writes_to(hosts) as acknowledged:
        eventually(lambda: len(acknowledged) > 10)
        began = time.monotonic()
        hosts.power_off(victim)
        eventually(lambda: not room.operator.attempt("uncordon", "host-1").returncode)
        by_command = time.monotonic() - began
        before = len(acknowledged)
        eventually(lambda: len(acknowledged) > before + 10)
    longest = max(seconds for seconds, _ in acknowledged)
    print(f"MEASURED the {role} died: a write took {longest:.1f} s, a command {by_command:.1f} s")
    room.bring_back(victim)
    assert max(longest, by_command) < 10


@pytest.mark.parametrize("leads", [True, False])
def test_a_machine_runs_elsewhere_within_60_seconds(room, writer, leads):
    hosts = room.hosts
    leader = hosts.controller_leader()
    lost = leader if leads else next(each for each in hosts.sites if each is not leader)
    if room.site_of("writer") is not lost:
        room.operator("migrate", "writer", f"--to={lost.pool}")
    writer.resume()
    eventually(lambda: room.drill(lost)["phase"] == "Succeeded", every=1)
    began = time.monotonic()
    hosts.power_off(lost)
    writer.note_synced()
    guest = room.await_elsewhere("writer", lost)
    took = time.monotonic() - began
    print(
        f"MEASURED a host that {'leads' if leads else 'follows'} died: Running after {took:.1f} s"
    )
    guest.await_boot()
    writer.resume()
    room.bring_back(lost)
    eventually(lambda: not lost.vms(), every=1)
    assert took < 60


def test_all_comes_back_after_all_hosts_lose_power(room, writer):
    hosts = room.hosts
    orders = sum(each.orders for each in room.powers.values())
    boots = writer.guest.serial_log.count("Hello from")
    for site in hosts.sites:
        hosts.power_off(site)
    writer.note_synced()
    began = time.monotonic()
    hosts.power_on(*hosts.sites)
    writer.guest.await_boot(boots + 1)
    print(f"MEASURED all lost power: the guest had booted after {time.monotonic() - began:.1f} s")
    hosts.await_health()
    writer.resume()
    assert sum(each.orders for each in room.powers.values()) == orders


@contextlib.contextmanager
def dropping(site, *rules):
    """In its own namespace. It can still reach Ceph, where a second copy would do harm."""
    for rule in rules:
        sh(*site.there, "iptables", "-I", *rule, "-j", "DROP")
    try:
        yield
    finally:
        for rule in rules:
            sh(*site.there, "iptables", "-D", *rule, "-j", "DROP")


def fault(hosts, kind, site):
    hosts_range = "192.0.2.11-192.0.2.13"
    inward = "INPUT", "-i", "eth0", "-m", "iprange", "--src-range", hosts_range
    outward = "OUTPUT", "-o", "eth0", "-m", "iprange", "--dst-range", hosts_range
    if kind == "kill":
        hosts.power_off(site)
        return contextlib.nullcontext()
    if kind == "freeze":
        return hosts.frozen(site)
    return dropping(site, *{"cut": (inward, outward), "deaf": (inward,), "mute": (outward,)}[kind])


def test_random_faults_never_give_two_copies(room, writer):
    """Short heartbeats, so that most faults outlast a Lease."""
    hosts, chance = room.hosts, random.Random(1)
    for site in hosts.sites:
        site.restart(heartbeat_interval="1s", heartbeat_lease_duration="8s")
        hosts.await_health()
    failovers = 0
    for number in range(FAULTS):
        kind = chance.choice(["kill", "cut", "deaf", "mute", "freeze"])
        if hosts.off:
            writer.recover()
        home = room.site_of("writer")
        site = chance.choice([*hosts.sites, home])
        lasts = chance.uniform(1, 22)
        print(number, kind, site.pool, f"{lasts:.0f} s", flush=True)
        writer.note_synced()
        with fault(hosts, kind, site):
            end = time.monotonic() + lasts
            eventually(
                lambda end=end: len(writer.copies()) > 1 or time.monotonic() > end, every=0.3
            )
            assert len(writer.copies()) <= 1
        assert hosts.off <= {site}, "a healthy host was switched off"
        assert kind != "freeze" or not hosts.off
        writer.recover()
        failovers += room.site_of("writer") is not home
    writer.recover()
    writer.assert_never_twice()
    print(f"MEASURED {FAULTS} faults, {failovers} failovers, {writer.synced} synced records")
