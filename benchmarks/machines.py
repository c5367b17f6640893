"""A Machine's life. poollet and libvirt alone take turns on the same domain."""

import time

import libvirt

from benchmarks.bench import Row, attached, timed, timed_until
from tests.lab.base import eventually
from tests.lab.host import POOLLET, empty_disk
from tests.lab.terminal import terminal

ROUNDS = 9


def create(bench):
    row, writes = Row("create to Running, image cached", "ms"), Row("API writes for that", "writes")
    killed = Row("QEMU killed to the status showing it", "ms")
    with bench.host() as host:
        api = host.start().api
        host.machine("warm", power="Off")
        api.await_devices("warm", "root")
        for name in (f"web-{number}" for number in range(ROUNDS)):
            with timed_until(api, name, lambda s: s["state"] == "Running", row.poollet):
                host.machine(name)
            guest = host.guest(name)
            assert guest.domain.isActive()
            eventually(lambda name=name: api.events(name))
            on_it = [w for w in bench.cluster.writes_of(host.pool) if w[1] != "machinepools"]
            writes.poollet.append(1 + sum(each[2] == name for each in on_it))  # and its one event

            qemu = guest.qemu
            with timed_until(api, name, lambda s: s["state"] != "Running", killed.poollet):
                qemu.kill()
            host.edit(name, power="Off")
            api.await_state(name, "Shutdown")
            alone = guest.domain
            with timed(row.floor):
                alone.create()
            qemu = guest.qemu
            with timed(killed.floor):
                qemu.kill()
                eventually(lambda alone=alone: not alone.isActive(), every=0.002)
    return row, writes, killed


def hot_plug(bench):
    disk, nic = Row("patch to Attached, a disk", "ms"), Row("patch to Attached, a NIC", "ms")
    with bench.host() as host:
        api, guest = host.api, host.start().boot("web")
        (bench.folder / "floor.raw").write_bytes(bytes(1 << 20))
        own_disk = (
            f"<disk type='file'><driver type='raw'/><source file='{bench.folder}/floor.raw'/>"
            "<target dev='vdx' bus='virtio'/></disk>"
        )
        mac = "<mac address='02:00:00:00:00:01'/>"
        own_nic = f"<interface type='user'>{mac}<model type='virtio'/></interface>"
        root = api.get("Machine", "web")["spec"]["volumes"]
        for name in (f"d{number}" for number in range(ROUNDS)):
            entry = api.nic(name, "10.0.0.5")
            for row, spec, xml in (
                (disk, {"volumes": [*root, empty_disk(name)]}, own_disk),
                (nic, {"networkInterfaces": [entry]}, own_nic),
            ):
                with timed_until(api, "web", attached(name), row.poollet):
                    host.edit("web", **spec)
                _let_the_guest_settle()
                host.edit("web", volumes=root, networkInterfaces=[])
                api.await_devices("web", "root")
                _let_the_guest_settle()
                domain = guest.domain
                with timed(row.floor):
                    domain.attachDeviceFlags(xml, libvirt.VIR_DOMAIN_AFFECT_LIVE)
                _let_the_guest_settle()
                domain.detachDeviceFlags(xml, libvirt.VIR_DOMAIN_AFFECT_LIVE)
    return disk, nic


def console(bench):
    row = Row("a key's echo, through agent and runtime", "ms")
    with bench.host(client_ca_file=bench.cluster.folder / "ca.crt") as host:
        guest = host.start().boot("web")
        ours = (
            POOLLET,
            "console",
            f"{host.api.namespace}/web",
            f"--kubeconfig={bench.cluster.kubeconfig}",
        )
        virsh = "virsh", "-c", bench.virt.uri, "console", guest.id
        for command, samples in ((ours, row.poollet), (virsh, row.floor)):
            with terminal(*command) as screen:
                screen.ask_the_guest()
                screen.shows("nothing more")
                for _ in range(50):
                    screen.shown = ""
                    with timed(samples):
                        screen.type("x")
                        assert screen.shows("x", patience=5)
                screen.type("\r")
                screen.shows("not found")
                screen.leave()
    return (row,)


def _let_the_guest_settle():
    time.sleep(0.5)
