"""`./dev soak MINUTES`: real guests write and check their disks, under a fault every 20 seconds."""

import os
import random
import time

import psutil
import pytest

from tests.lab.base import eventually
from tests.lab.host import empty_disk
from tests.lab.invariants import assert_converged

PERIOD = 20
WRITER = (
    "(n=0; while :; do n=$((n+1)); echo $n | dd of={disk} conv=fsync,sync 2>/dev/null; "
    "echo 3 >/proc/sys/vm/drop_caches; [ $(head -n1 {disk}) = $n ] || touch /lost; "
    "echo $n >/count; sleep 1; done) & true"
)


def freeze(process):
    process.suspend()
    time.sleep(5)
    process.resume()


@pytest.mark.timeout(0)
def test_soak(make_host, own_cluster, virt, ceph):
    api, chance = own_cluster.api, random.Random(0)
    host = make_host(own_cluster, api=api).start()
    volumes = {"a": empty_disk("data"), "b": ceph.volume(api, "data")}
    guests = {name: host.boot(name, [volume]) for name, volume in volumes.items()}
    qemus = {name: guest.qemu for name, guest in guests.items()}
    for guest in guests.values():
        guest.run(WRITER.format(disk=guest.disk("odb")))

    def agent():
        return psutil.Process(host.process.pid)

    faults = [
        lambda: freeze(agent()),
        lambda: freeze(virt.libvirtd()),
        lambda: freeze(qemus["a"]),
        lambda: freeze(psutil.Process(own_cluster.etcd.process.pid)),
        lambda: virt.libvirtd().kill(),
        own_cluster.restart_api_server,
    ]
    rounds, use = int(os.environ["SOAK_MINUTES"]) * 60 // PERIOD, []
    for number in range(rounds):
        started, name = time.monotonic(), chance.choice("ab")
        extra = [empty_disk("extra")] * (len(api.devices(name)) == 2)
        host.set_volumes(name, volumes[name], *extra)
        time.sleep(chance.uniform(0, 0.1))
        if number < 2:  # only early on, so that one process lives long enough to be measured
            host.kill()
            host.start()
        else:
            faults[number % len(faults)]()
        api.await_devices(name, "root", "data", *(each["name"] for each in extra))
        eventually(lambda: assert_converged(api, virt.connection, host.state_dir) or True)
        assert {name: guest.qemu for name, guest in guests.items()} == qemus
        time.sleep(max(0, started + PERIOD - time.monotonic()))
        use.append((agent().memory_info().rss >> 20, agent().num_threads(), agent().num_fds()))
        print(f"round {number}: MiB, threads and descriptors {use[-1]}", flush=True)

    for guest in guests.values():
        assert guest.run("[ -e /lost ] || [ $(cat /count) -lt 10 ] || echo sound") == "sound"
    settled = use[len(faults) + 1]  # each fault has come once
    assert use[-1][0] < settled[0] * 1.05
    assert use[-1][1] <= settled[1] + 2
    assert use[-1][2] <= settled[2] + 8
