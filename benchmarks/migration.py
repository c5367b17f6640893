"""A live migration beside `virsh migrate` with TLS, on guests with the same memory and disk."""

import contextlib
import itertools
import os
import re
import socket
import threading
import time
import uuid
from xml.etree import ElementTree

import libvirt
import requests

from benchmarks.lab import ROUNDS, watched
from benchmarks.results import FLOOR, OURS, Row
from poollet.base.pki import Identity, key_pem
from tests.lab.base import eventually, sh
from tests.lab.cloud import Cloud
from tests.lab.images import COMMAND_LINE, guest_files
from tests.lab.virt import Guest

IMAGE_MIB, CHANGED_MIB, USED_MEMORY_MIB = 2048, 50, 600
ADDRESSES = {OURS: "10.9.0.2", FLOOR: "10.9.0.3"}
_ECHO_REQUEST = bytes.fromhex("0800f7ff00000000")


def migration(lab):
    total = Row("a live migration, the whole command")
    by_object = Row("the same, from a MachineMigration to its success")
    gap = Row("the longest gap in a ping every 10 ms")
    crossed = Row(f"disk data that cross, with {CHANGED_MIB} MiB changed", "MiB")
    flags = {"open_lan": "br0:*", "metrics_bind_address": ":9090", "metrics_secure": "false"}
    cloud = Cloud(lab.folder, lab.cluster, lab.enter(contextlib.ExitStack()), 2, **flags)
    _make_guests_lan(cloud.sites)
    _give_qemu_certificates(cloud.sites, lab.folder)
    ours = _our_guest(cloud, lab.folder)
    theirs = _ByHand(ours.guest.domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE), cloud.sites)
    _fill(ours.guest, ADDRESSES[OURS])
    _fill(theirs.guest, ADDRESSES[FLOOR])

    for _ in range(ROUNDS):
        command = theirs.next_command()
        with _pinged(gap, FLOOR), total.timing(FLOOR), by_object.timing(FLOOR):
            sh(*command)
        target = ours.elsewhere()
        with (
            watched(cloud.api, "MachineMigration") as until,
            _pinged(gap, OURS),
            by_object.timing(),
        ):
            cloud.order(ours, target)
            until(lambda each: each.get("status", {}).get("phase") == "Succeeded")
        source = ours.site
        before = _disk_mebibytes_sent(source)
        with _pinged(gap, OURS), total.timing(OURS):
            cloud.operator("migrate", "ours")
        crossed.add(_disk_mebibytes_sent(source) - before)
    return total, by_object, gap, crossed


def _make_guests_lan(sites):
    sh("ip", "link", "add", "guests", "up", "type", "bridge")
    sh("ip", "addr", "add", "10.9.0.1/24", "dev", "guests")
    for site in sites:
        cable = f"g{site.link}"
        sh(
            "ip",
            "link",
            "add",
            cable,
            "up",
            "master",
            "guests",
            "type",
            "veth",
            "peer",
            "eth1",
            "netns",
            site.process.pid,
        )
        sh(*site.there, "ip", "link", "add", "br0", "up", "type", "bridge")
        sh(*site.there, "ip", "link", "set", "eth1", "up", "master", "br0")


def _give_qemu_certificates(sites, folder):
    authority = Identity.authority("qemu")
    identity = authority.issue("host", hosts=[site.address for site in sites])
    (pki := folder / "pki").mkdir()
    (pki / "ca-cert.pem").write_bytes(authority.certificate_pem)
    for role in ("client", "server"):
        (pki / f"{role}-cert.pem").write_bytes(identity.certificate_pem)
        (pki / f"{role}-key.pem").write_bytes(key_pem(identity.key))
    sh("chmod", "-R", "a+rX", pki)
    for site in sites:
        with (site.virt.folder / "etc/qemu.conf").open("a") as config:
            config.write(f'migrate_tls_x509_cert_dir = "{pki}"\nmigrate_tls_x509_verify = 1\n')
        site.virt.libvirtd().kill()
        site.await_log("is away")


def _our_guest(cloud, folder):
    with (folder / "disk").open("wb") as disk:
        disk.writelines([os.urandom(1 << 20)] * IMAGE_MIB)
    files = {part: guest_files() / part for part in ("kernel", "initramfs")}
    for site in cloud.sites:
        site.import_image("large", files | {"disk": folder / "disk"}, COMMAND_LINE)
    (folder / "disk").unlink()
    cloud.api.put("MachineClass", "large", capabilities={"cpu": 1, "memory": "1Gi"})
    lan = {"poollet.dev/plugin": "lan", "poollet.dev/bridge": "br0"}
    cloud.api.put("Network", "lan", {"annotations": lan})
    nics = [cloud.api.nic("eth0", network="lan")]
    ours = cloud.machine(
        "ours",
        cloud.sites[0],
        image="large",
        machineClassRef={"name": "large"},
        networkInterfaces=nics,
    )
    cloud.api.await_state("ours", "Running")
    return ours


class _ByHand:
    """A copy of poollet's domain, on an overlay of its own over each host's image."""

    def __init__(self, xml, sites):
        self._sites = itertools.cycle(sites)
        self._site = next(self._sites)
        self._xml, self._id = xml, str(uuid.uuid4())
        self._site.virt.connection.createXML(self._prepare(self._site))

    @property
    def guest(self):
        return Guest(self._site.virt, self._id)

    def next_command(self):
        source, self._site = self._site, next(self._sites)
        running = self.guest_on(source).domain.XMLDesc(libvirt.VIR_DOMAIN_XML_MIGRATABLE)
        self._prepare(self._site)
        xml = source.state / "by-hand.xml"
        xml.write_text(running.replace(str(source.state), str(self._site.state)))
        how = "--live", "--tls", "--copy-storage-inc", "--migrate-disks=vda", f"--xml={xml}"
        where = self._id, self._site.virt.uri, f"--migrateuri=tcp://{self._site.address}"
        return "virsh", "--connect", source.virt.uri, "migrate", *how, *where

    def guest_on(self, site):
        return Guest(site.virt, self._id)

    def _prepare(self, site):
        """Makes a blank overlay there, and gives the domain's XML."""
        (base,) = site.state.glob("images/*/base.raw")
        disk = site.state / "by-hand.qcow2"
        disk.unlink(missing_ok=True)
        sh("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", base, disk)
        xml = re.sub(r"/tmp/[^<'\"]*/volumes/[^/]*", str(base.parent), self._xml)
        domain = ElementTree.fromstring(xml)
        domain.find("name").text = domain.find("uuid").text = self._id
        domain.remove(domain.find("metadata"))
        domain.find("devices/disk/source").set("file", str(disk))
        for log in domain.findall("devices/*/log"):
            log.set("file", str(site.state / "by-hand.log"))
        nic = domain.find("devices/interface")
        nic.remove(nic.find("filterref"))
        nic.find("mac").set("address", "02:00:00:00:00:03")
        return ElementTree.tostring(domain, encoding="unicode")


def _fill(guest, address):
    guest.await_boot().run(f"ip addr add {address}/24 dev eth0; mount -t tmpfs -o size=90% t /mnt")
    guest.run("dd if=/dev/urandom of=/mnt/noise bs=1M count=10")
    guest.run(f"for n in $(seq {USED_MEMORY_MIB // 10 - 1}); do cp /mnt/noise /mnt/$n; done", 600)
    for number in range(CHANGED_MIB // 10):
        guest.run(f"dd if=/mnt/noise of=/dev/vda bs=1M seek={number * 300} conv=fsync")


@contextlib.contextmanager
def _pinged(row, who):
    answers, done = [], threading.Event()

    def ask():
        while not done.wait(0.01):
            line.send(_ECHO_REQUEST)

    def listen():
        while not done.is_set():
            with contextlib.suppress(OSError):
                line.recv(100)
                answers.append(time.perf_counter())

    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as line:
        line.connect((ADDRESSES[who], 0))
        line.settimeout(0.2)
        threads = [threading.Thread(target=each) for each in (ask, listen)]
        for thread in threads:
            thread.start()
        eventually(lambda: answers)
        yield
        so_far = len(answers)
        eventually(lambda: len(answers) > so_far + 50)
        done.set()
        for thread in threads:
            thread.join()
    row.add(max(later - earlier for earlier, later in itertools.pairwise(answers)) * 1000, who)


def _disk_mebibytes_sent(site):
    metrics = requests.get(f"http://{site.address}:9090/metrics").text
    pattern = r'poollet_migration_bytes_total{content="(?:disks|files)",direction="out"} (\S+)'
    return sum(map(float, re.findall(pattern, metrics))) / 2**20
