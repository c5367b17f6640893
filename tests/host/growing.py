"""A Debian 13 guest grows under KVM. That takes a host with two CPUs."""

import re

import pytest

from poollet.api.compute import LEASE_NAMESPACE
from tests.host.on_a_real_host import real_host
from tests.host.vm import OUTSIDE
from tests.lab.base import eventually
from tests.lab.debian import cloud_guest
from tests.lab.images import Registry
from tests.lab.sites import lan

pytestmark = pytest.mark.timeout(5400)
TIMEOUT = 3000  # the guest is emulated twice over
TELLS_ITS_SIZE = b"""#cloud-config
ssh_genkeytypes: [ed25519]
runcmd:
- while sleep 5; do echo size $(grep -c ^processor /proc/cpuinfo)
  $(grep MemTotal /proc/meminfo) >/dev/ttyS0; done
"""


@pytest.fixture
def host(debian_root, folder, cluster):
    with (
        lan(),
        Registry(folder / "registry", ip=OUTSIDE).started() as registry,
        real_host(3, debian_root, folder, cluster, registry, cpus=2) as host,
    ):
        host.shell("systemctl start poollet")
        yield host
        print(host.shell("journalctl -n40 -u poollet").strip())
    host.api.delete("MachinePool", "host-3")
    host.api.inside(LEASE_NAMESPACE).delete("Lease", "host-3")


def test_a_debian_guest_takes_a_cpu_and_memory_while_it_runs(host, folder):
    api = host.api
    kernel, initramfs = cloud_guest().as_disk(folder / "root", "800M")
    layers = {"rootfs": folder / "root", "kernel": kernel, "initramfs": initramfs}
    options = "root=/dev/vda rw console=ttyS0 systemd.default_timeout_start_sec=900"
    root = {"name": "root", "localDisk": {"image": host.registry.push("debian", layers, options)}}
    api.put("MachineClass", "before", capabilities={"cpu": 1, "memory": "1Gi"})
    api.put("MachineClass", "after", capabilities={"cpu": 2, "memory": "1280Mi"})
    api.secret("grows", {"ignition.yaml": TELLS_ITS_SIZE})
    spec = {"machineClassRef": {"name": "before"}, "machinePoolRef": {"name": "host-3"}}
    api.put("Machine", "grows", spec=spec | {"volumes": [root], "ignitionRef": {"name": "grows"}})

    def size():
        log = host.shell(f"cat /var/lib/poollet/machines/{host.id('grows')}/serial.log")
        assert log.count("Linux version") == 1, log[-2000:]
        told = re.findall(r"size (\d+) MemTotal: (\d+) kB", log)
        assert told, log[-2000:]
        return int(told[-1][0]), int(told[-1][1]) >> 10

    cpus, mebibytes = eventually(size, TIMEOUT, every=15)
    assert (cpus, host.xml("grows").get("type")) == (1, "kvm")
    api.patch("Machine", "grows", spec={"machineClassRef": {"name": "after"}})
    eventually(lambda: size() == (2, mebibytes + 256), TIMEOUT, every=5)
    eventually(lambda: api.condition("grows", "HardwareApplied")["reason"] == "Applied", TIMEOUT)
    assert host.denials() == []
    api.delete("Machine", "grows")
    host.shell(f"virsh destroy {host.id('grows')}")
    eventually(lambda: api.get("Machine", "grows") is None, TIMEOUT, every=1)
