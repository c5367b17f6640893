"""`./dev soak MINUTES`: real guests write and check their disks, under a fault every 20 seconds."""

import contextlib
import os
import random
import time

import psutil
import pytest

from iri.images import Reference
from poollet.images.cache import ImageCache
from poollet.images.options import ImageOptions
from tests.lab.base import eventually, neighbour_host, sh
from tests.lab.host import empty_disk
from tests.lab.images import COMMAND_LINE, guest_files
from tests.lab.invariants import Vigil
from tests.lab.virt import Virt

PERIOD = 20
NEAR, FAR = "192.0.2.1", "192.0.2.2"  # the two hosts
ADDRESSES = {"a": "10.1.0.5", "b": "10.1.0.6", "c": "10.1.0.7"}  # c is on the far host


def freeze(process):
    process.suspend()
    time.sleep(5)
    process.resume()


@pytest.fixture
def hosts(make_host, own_cluster, folder):
    """The far one has a network namespace of its own, and so an imported image."""
    common = {"api": own_cluster.api, "network_interface_plugin_name": "bridge"}
    near = make_host(
        own_cluster,
        pool_name="near",
        kubeconfig=own_cluster.cuttable_kubeconfig("near"),
        addresses_ip_override=NEAR,
        **common,
    )
    with neighbour_host("cable", f"{NEAR}/24", f"{FAR}/24") as there:
        virt = Virt(folder / "far")
        virt.daemon.command = [*there, *virt.daemon.command]
        far = make_host(
            own_cluster,
            virt,
            pool_name="far",
            kubeconfig=own_cluster.kubeconfig_by_way_of(NEAR, "far"),
            addresses_ip_override=FAR,
            **common,
        )
        far.command = [*there, *far.command]
        files = {part: guest_files() / part for part in ("kernel", "initramfs")}
        images = ImageCache(ImageOptions(state_dir=far.state_dir))
        images.add(Reference.parse("tiny"), files, COMMAND_LINE)
        with virt.started():
            yield near.start(), far.start()
            far.kill()


@pytest.mark.timeout(0)
def test_soak(hosts, own_cluster, ceph):
    (near, far), api, chance = hosts, own_cluster.api, random.Random(0)
    vigils = {near: Vigil(near), far: Vigil(far)}
    host_of = {"a": near, "b": near, "c": far}
    volumes = {"a": empty_disk("data"), "b": ceph.volume(api, "data"), "c": empty_disk("data")}
    nics, spares, guests = {}, {}, {}
    for number, (name, host) in enumerate(host_of.items()):
        nics[name] = api.nic(f"{name}-lan", ADDRESSES[name])
        spares[name] = api.nic(f"{name}-spare", f"10.2.0.{number + 5}", network="spare")
        image = "tiny" if host is far else ""
        guests[name] = vigils[host].over(name, volumes[name], nics=[nics[name]], image=image)

    def cut_off_the_api():
        with own_cluster.cut_off():
            time.sleep(12)

    def pull_the_cable():
        sh("ip", "link", "set", "cable", "down")
        time.sleep(12)
        sh("ip", "link", "set", "cable", "up")

    def kill_the_dhcp_servers():
        for each in near.virt.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                if each.name() == "dnsmasq":
                    each.kill()

    def agent():
        return psutil.Process(near.process.pid)

    def restart(host):
        host.kill()
        host.start()

    faults = [
        lambda: freeze(agent()),
        lambda: freeze(near.virt.libvirtd()),
        lambda: freeze(guests["a"].qemu),
        lambda: freeze(psutil.Process(own_cluster.etcd.process.pid)),
        lambda: near.virt.libvirtd().kill(),
        own_cluster.restart_api_server,
        cut_off_the_api,
        lambda: freeze(psutil.Process(own_cluster.api_server.process.pid)),
        lambda: far.virt.libvirtd().kill(),
        pull_the_cable,
        kill_the_dhcp_servers,
        lambda: restart(far),
    ]
    rounds, use = int(os.environ["SOAK_MINUTES"]) * 60 // PERIOD, []
    for number in range(rounds):
        started, name = time.monotonic(), chance.choice("abc")
        wanted_volumes, wanted_nics = [volumes[name]], [nics[name]]
        if "extra" not in api.devices(name):
            wanted_volumes.append(empty_disk("extra"))
            wanted_nics.append(spares[name])
        host_of[name].set_volumes(name, *wanted_volumes)
        host_of[name].edit(name, networkInterfaces=wanted_nics)
        time.sleep(chance.uniform(0, 0.1))
        if number < 2:  # only early on, so that one process lives long enough to be measured
            restart(near)
        else:
            faults[number % len(faults)]()
        mended = time.monotonic()
        api.await_devices(name, "root", *(each["name"] for each in wanted_volumes + wanted_nics))
        took = time.monotonic() - mended
        for vigil in vigils.values():
            vigil.assert_all()
        eventually(lambda: guests["a"].reaches(ADDRESSES["c"]))
        time.sleep(max(0, started + PERIOD - time.monotonic()))
        use.append((agent().memory_info().rss >> 20, agent().num_threads(), agent().num_fds()))
        print(f"round {number}: done after {took:.1f} s; MiB, threads, files {use[-1]}", flush=True)

    settled = use[len(faults) + 1]  # each fault has come once
    assert use[-1][0] < settled[0] * 1.05
    assert use[-1][1] <= settled[1] + 2
    assert use[-1][2] <= settled[2] + 8
