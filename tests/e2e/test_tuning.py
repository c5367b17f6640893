"""The tuned path, as far as emulated guests show it. `./dev host-test` has KVM and NUMA nodes."""

import os

import pytest

from tests.conftest import CLASSES
from tests.lab.base import eventually, sh
from tests.lab.host import POOLLET, empty_disk

LAST_CPU = os.cpu_count() - 1


def whole_last_core():
    with open(f"/sys/devices/system/cpu/cpu{LAST_CPU}/topology/thread_siblings_list") as file:
        return file.read().strip()


def cpus_of(guest):
    """Of its first virtual CPU, and of QEMU's main thread."""
    threads = {
        sh("cat", f"/proc/{guest.qemu.pid}/task/{each.id}/comm").strip(): each.id
        for each in guest.qemu.threads()
    }
    (virtual,) = (
        number for name, number in threads.items() if name.startswith(("CPU 0", "ALL CPU"))
    )
    return os.sched_getaffinity(virtual), os.sched_getaffinity(guest.qemu.pid)


def test_a_new_guest_has_queues_and_gives_back_disk_space_and_memory(make_host, api):
    host = make_host(network_interface_plugin_name="bridge").start()
    nic = api.nic("eth0", "10.1.0.5")
    host.machine("web", nics=[nic], volumes=[empty_disk("data", "64Mi")], size="small")
    guest = host.guest("web").await_boot()
    assert guest.run("ls /sys/class/net/eth0/queues").split() == ["rx-0", "rx-1", "tx-0", "tx-1"]
    driver = guest.xml.findall("devices/disk/driver")[1].attrib
    assert driver.items() >= {"iothread": "1", "cache": "none", "io": "native"}.items()

    disk = guest.disk("odb")
    (file,) = host.state_dir.glob(f"machines/{guest.id}/volumes/*-data/disk.raw")
    guest.run(f"dd if=/dev/zero of={disk} bs=1M count=16 conv=fsync")
    assert file.stat().st_blocks * 512 >= 16 << 20
    guest.run(f"blkdiscard {disk}")
    assert file.stat().st_blocks * 512 < 1 << 20

    data, odd = empty_disk("data", "70M"), empty_disk("odd", 10_000_001)
    host.edit("web", volumes=[*api.get("Machine", "web")["spec"]["volumes"][:1], data, odd])
    api.await_devices("web", "root", "data", "odd", "eth0")
    eventually(lambda: guest.run(f"blockdev --getsize64 {disk}") == "70000640")

    guest.run("mount -t tmpfs -o size=128M none /mnt")
    guest.run("dd if=/dev/zero of=/mnt/full bs=1M count=120")
    full = guest.qemu.memory_info().rss
    guest.run("rm /mnt/full")
    eventually(lambda: guest.qemu.memory_info().rss < full - (60 << 20))


def test_a_class_gets_its_core_and_its_limit_and_others_stay_off_that_core(make_host, api):
    own = {"cpu": 1, "memory": "160Mi", "poollet.dev/dedicated-cores": 1}
    api.put("MachineClass", "own", capabilities=own | {"poollet.dev/disk-iops": 50})
    api.put("MachineClass", "typo", capabilities=own | {"poollet.dev/disk-iop": 50})
    host = make_host(dedicated_cpus=whole_last_core()).start()

    def room():
        return api.get("MachinePool", host.pool)["status"]["allocatable"]["class/machine.own"]

    eventually(lambda: int(room()) == 1)
    host.idler("pinned", size="own")
    host.idler("shared")
    host.idler("second", size="own")
    host.idler("third", size="typo")
    api.await_condition("second", "too little free cores of --dedicated-cpus")
    api.await_condition("third", "did you mean poollet.dev/disk-iops?")
    eventually(lambda: int(room()) == 0)
    virtual, main = cpus_of(host.guest("pinned"))
    assert len(virtual) == 1
    assert LAST_CPU not in main | set().union(*cpus_of(host.guest("shared")))
    assert virtual.isdisjoint(main)
    assert host.guest("pinned").domain.blockIoTune("vda")["total_iops_sec"] == 50

    host.edit("pinned", machineClassRef={"name": "tiny"})
    api.await_condition("pinned", "cores or limits", "HardwareApplied")
    assert int(room()) == 0
    host.guest("pinned").domain.destroy()
    api.await_state("second", "Running")

    api.put("MachineClass", "slow", capabilities=CLASSES["tiny"] | {"poollet.dev/nic-rate": "1M"})
    host.edit("shared", networkInterfaces=[api.nic("eth0", "10.1.0.5")])
    api.await_devices("shared", "root", "eth0")
    host.edit("shared", machineClassRef={"name": "slow"})
    api.await_condition("shared", "limits the rate of NICs", "HardwareApplied")
    host.stop()
    host.start(dedicated_cpus=None)
    host.await_log("its cores are not among --dedicated-cpus")
    for name in ("own", "typo", "slow"):
        api.delete("MachineClass", name)


@pytest.mark.slow
def test_measure_times_both_kinds_of_guest(folder):
    heading, *rows = sh(POOLLET, "measure", "--rounds=1", f"--folder={folder}").splitlines()
    assert heading.split() == ["WORK", "LIBVIRT", "ALONE", "POOLLET", "RATIO"]
    assert all(float(row.split()[-1]) > 0 for row in rows[:4])
