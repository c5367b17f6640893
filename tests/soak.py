"""`./dev soak MINUTES`: real guests write and check their disks, under a fault every 20 seconds."""

import os
import random
import time

import psutil
import pytest

from tests.lab.host import empty_disk
from tests.lab.invariants import Vigil

PERIOD = 20


def freeze(process):
    process.suspend()
    time.sleep(5)
    process.resume()


@pytest.mark.timeout(0)
def test_soak(make_host, own_cluster, virt, ceph):
    api, chance = own_cluster.api, random.Random(0)
    kubeconfig = own_cluster.cuttable_kubeconfig("soak")
    host = make_host(own_cluster, api=api, pool_name="soak", kubeconfig=kubeconfig).start()
    vigil, volumes = Vigil(host), {"a": empty_disk("data"), "b": ceph.volume(api, "data")}
    qemus = {name: vigil.over(name, volume).qemu for name, volume in volumes.items()}

    def cut_the_network():
        with own_cluster.cut_off():
            time.sleep(12)

    def agent():
        return psutil.Process(host.process.pid)

    faults = [
        lambda: freeze(agent()),
        lambda: freeze(virt.libvirtd()),
        lambda: freeze(qemus["a"]),
        lambda: freeze(psutil.Process(own_cluster.etcd.process.pid)),
        lambda: virt.libvirtd().kill(),
        own_cluster.restart_api_server,
        cut_the_network,
        lambda: freeze(psutil.Process(own_cluster.api_server.process.pid)),
        lambda: virt.libvirtd().kill(),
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
        mended = time.monotonic()
        api.await_devices(name, "root", "data", *(each["name"] for each in extra))
        took = time.monotonic() - mended
        vigil.assert_all()
        time.sleep(max(0, started + PERIOD - time.monotonic()))
        use.append((agent().memory_info().rss >> 20, agent().num_threads(), agent().num_fds()))
        print(f"round {number}: done after {took:.1f} s; MiB, threads, files {use[-1]}", flush=True)

    settled = use[len(faults) + 1]  # each fault has come once
    assert use[-1][0] < settled[0] * 1.05
    assert use[-1][1] <= settled[1] + 2
    assert use[-1][2] <= settled[2] + 8
