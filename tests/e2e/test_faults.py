"""Things die, freeze and forget. No guest may be harmed."""

import contextlib
import datetime
import shutil
import signal
import sqlite3
from pathlib import Path

import libvirt
import pytest

from poollet.api.compute import LEASE_NAMESPACE
from tests.lab.base import eventually, sh
from tests.lab.host import empty_disk, runtime_client
from tests.lab.invariants import Vigil
from tests.lab.virt import Virt


def force_delete(api, name):
    api.delete("Machine", name)
    api.patch("Machine", name, metadata={"finalizers": None})


def test_after_libvirtd_is_killed_the_guest_runs_on_and_its_death_is_still_noticed(
    host, api, virt, ceph
):
    guest = host.boot("web", [ceph.volume(api, "data", passphrase=b"sesame")])
    qemu = guest.qemu
    virt.libvirtd().kill()
    host.await_log("is away")
    eventually(lambda: host.pool_status()["state"] == "Ready" and virt.domain_ids())
    host.set_volumes("web", *api.get("Machine", "web")["spec"]["volumes"][1:], empty_disk("more"))
    api.await_devices("web", "root", "data", "more")
    assert guest.qemu == qemu

    qemu.kill()  # the start that follows needs the secrets that died with libvirtd
    assert len(guest.await_boot(2).disks()) == 3
    Vigil(host).assert_all()


def test_a_frozen_qemu_delays_no_other_machine(host, api):
    host.idler("stuck")
    qemu = host.guest("stuck").qemu
    qemu.send_signal(signal.SIGSTOP)
    try:
        host.set_volumes("stuck", empty_disk("data"))
        host.await_log('attach volume "data"')
        host.idler("other")
        api.await_state("other", "Running")
    finally:
        qemu.send_signal(signal.SIGCONT)
    api.await_devices("stuck", "root", "data")
    assert host.guest("stuck").qemu == qemu
    Vigil(host).assert_all()


def test_an_agent_killed_in_the_middle_of_creates_makes_one_vm_of_each(host, api, virt):
    for number, reached in enumerate(("finalizers", "machineID", "Running")):
        host.idler(name := f"web-{number}")
        eventually(lambda n=name, r=reached: r in str(api.get("Machine", n)), every=0.002)
        host.kill()
        host.start()
    assert sorted(host.guest(f"web-{number}").id for number in range(3)) == virt.domain_ids()
    Vigil(host).assert_all()


def test_a_deletion_by_force_that_the_agent_sees_takes_the_vm_along(make_host, api, virt):
    host = make_host(gc_vm_graceful_shutdown_timeout="0").start()
    host.idler("web", nics=[api.nic("eth0", "10.0.0.5")])
    host.guest("web")
    host.process.send_signal(signal.SIGSTOP)
    force_delete(api, "web")
    host.process.send_signal(signal.SIGCONT)
    eventually(lambda: virt.domain_ids() == [])
    eventually(lambda: "machineRef" not in api.get("NetworkInterface", "eth0")["spec"])
    Vigil(host).assert_all()


def test_an_orphan_is_left_running_and_can_be_adopted_or_deleted(make_host, api, virt):
    host = make_host(gc_vm_graceful_shutdown_timeout="0").start()
    nics = [api.nic("eth0", "10.0.0.5")]
    host.idler("kept", nics=nics)
    host.idler("lost")
    kept, lost = host.guest("kept"), host.guest("lost")
    qemu = kept.qemu
    assert "is no orphan" in host.cli("orphan", "delete", "kept").stderr
    host.stop()
    force_delete(api, "kept")
    force_delete(api, "lost")
    host.start()
    eventually(lambda: host.cli("machines").stdout.count("Orphaned") == 2)
    assert api.get("NetworkInterface", "eth0")["spec"]["machineRef"]["name"] == "kept"

    lost.domain.destroy()
    eventually(lambda: "Pending" in host.cli("machines").stdout)
    host.cli("orphan", "adopt", "kept", f"{api.namespace}/heir")
    host.idler("heir", nics=nics)
    api.await_devices("heir", "root", "eth0")
    assert (host.guest("heir").id, kept.qemu) == (kept.id, qemu)
    eventually(lambda: api.condition("heir")["reason"] == "Running")
    assert not lost.domain.isActive()
    assert "--yes" in host.cli("orphan", "delete", lost.id).stderr
    host.cli("orphan", "delete", lost.id, "--yes")
    eventually(lambda: list(host.state_dir.glob(f"machines/.trash/{lost.id}*/volumes/*")))
    eventually(lambda: virt.domain_ids() == [kept.id])
    assert "detach" not in host.log
    Vigil(host).assert_all()


def test_deleting_the_crd_deletes_no_guest(make_host, own_cluster):
    api = own_cluster.api
    host = make_host(own_cluster, api=api).start()
    (vigil := Vigil(host)).over("web")
    api.delete("CustomResourceDefinition", "machines.compute.ironcore.dev")
    api.await_gone("CustomResourceDefinition", "machines.compute.ironcore.dev")
    eventually(lambda: "Orphaned" in host.cli("machines").stdout)
    vigil.assert_unharmed()


@pytest.mark.parametrize("fate", ["lost", "damaged"])
def test_without_its_database_the_agent_finds_its_guests_again(host, api, virt, ceph, fate):
    host.idler("web", [ceph.volume(api, "data")], [api.nic("eth0", "10.0.0.5")])
    guest = host.guest("web")
    qemu, xml = guest.qemu, guest.domain.XMLDesc()
    host.kill()
    for file in host.state_dir.glob("private/machines.db*"):
        file.unlink()
    if fate == "damaged":
        (host.state_dir / "private/machines.db").write_bytes(b"junk" * 1000)
        assert host.launch().process.wait(60) == 1
        assert "no guest was touched. Move machines.db* away" in host.log
        shutil.move(host.state_dir / "private/machines.db", host.state_dir / "junk")

    host.start()
    with runtime_client(host.state_dir / "iri.sock") as runtime:
        host.await_log('update volume "data"')
        assert (
            runtime.list_machines()[0].spec.volumes[1].connection.secret_data["userKey"] == ceph.key
        )
    api.await_devices("web", "root", "data", "eth0")
    assert (virt.domain_ids(), guest.qemu, guest.domain.XMLDesc()) == ([guest.id], qemu, xml)
    Vigil(host).assert_all()


def test_after_a_host_boot_only_local_machines_start_without_the_api(
    make_host, own_cluster, virt, ceph, folder
):
    api = own_cluster.api
    host = make_host(own_cluster, api=api).start()
    host.idler("local")
    host.idler("remote", [ceph.volume(api, "data", passphrase=b"sesame")])
    host.idler("gone", [ceph.volume(api, "shared")])
    local, remote, gone = (host.guest(name) for name in ("local", "remote", "gone"))

    host.kill()
    for guest in (local, remote, gone):
        guest.domain.destroy()
    for secret in virt.connection.listAllSecrets():
        secret.undefine()
    force_delete(api, "gone")
    (folder / "boot_id").write_text("another-boot")
    host.seeing(folder / "boot_id", at="/proc/sys/kernel/random/boot_id")
    with own_cluster.frozen():
        host.launch()
        eventually(local.domain.isActive)
        eventually(lambda: host.cli("machines").stdout.count("Unconfirmed") == 2)
    eventually(remote.domain.isActive)
    eventually(lambda: "Orphaned" in host.cli("machines").stdout)
    assert not gone.domain.isActive()
    Vigil(host).assert_all(orphans=[gone.id])


def test_an_agent_with_another_state_directory_makes_no_second_vm(make_host, api, virt):
    quick = {"heartbeat_interval": "200ms", "heartbeat_lease_duration": "2s"}
    first = make_host(**quick).start()
    guest = (vigil := Vigil(first)).over("web")
    first.stop()
    make_host(pool_name=first.pool, **quick).start()
    api.await_condition("web", f"it had the VM poollet://{guest.id}")
    assert virt.domain_ids() == [guest.id]
    api.patch("Machine", "web", status={"machineID": None})
    eventually(lambda: len(virt.domain_ids()) == 2)
    vigil.assert_unharmed()


def test_a_machine_that_is_broken_at_start_up_holds_up_no_other(host, api):
    (vigil := Vigil(host)).over("bystander")
    for name in ("broken", "sound"):
        host.idler(name, power="Off")
        api.await_devices(name, "root")
    broken = host.guest("broken", "Shutdown")
    host.stop()
    next(host.state_dir.glob(f"machines/{broken.id}/volumes/*/disk.json")).write_text("{")
    for name in ("broken", "sound"):
        host.edit(name, power="On")
    host.start()
    api.await_state("sound", "Running")
    api.await_condition("broken", "disk.json is damaged")
    assert list(host.state_dir.glob(f"machines/{broken.id}/volumes/*/disk.qcow2"))

    host.stop()
    shutil.rmtree(host.state_dir / f"machines/{broken.id}/volumes")
    host.start()
    api.await_condition("broken", "is missing: restore it")
    vigil.assert_unharmed()


def test_a_full_disk_pauses_the_guest_under_one_condition_until_there_is_room(
    make_host, api, folder
):
    (small := folder / "small").mkdir()
    sh("mount", "-t", "tmpfs", "-o", "size=400M,mode=711", "tmpfs", small)
    try:
        with Virt(folder / "virt").started() as virt:  # only now, or it would not see the mount
            host = make_host(virt=virt, state_dir=small).start()
            guest = host.boot("web", [empty_disk("data")])
            disk = guest.disk("odb")
            with (
                pytest.raises(OSError, match="No space"),
                (small / "filler").open("wb", 0) as filler,
            ):
                filler.writelines(iter(lambda: bytes(4096), None))
            guest.run(f"(sleep 1; echo precious | dd of={disk} conv=fsync) & true")
            since = api.await_condition("web", "a disk can't be written")["lastTransitionTime"]
            (small / "filler").unlink()
            eventually(lambda: api.condition("web")["reason"] == "Running")
            assert guest.run(f"wait; head -n1 {disk}").endswith("precious")
            assert api.condition("web")["lastTransitionTime"] == since
            assert host.log.count("a disk can't be written") == 1
            Vigil(host).assert_all()
            host.kill()
    finally:
        sh("umount", "--lazy", small)


@pytest.mark.slow
def test_a_guest_that_floods_its_serial_port_fills_no_disk_and_holds_up_no_other(host, api):
    guest = host.boot("loud")
    guest.run("(sleep 1; while :; do cat /bin/busybox; done >/dev/ttyS0) & true")
    folder = host.state_dir / "machines" / guest.id
    eventually(lambda: (folder / "serial.log.0").exists(), timeout=200, every=0.5)
    host.idler("other")
    api.await_state("other", "Running")
    assert all(log.stat().st_size <= 2 << 20 for log in folder.glob("serial.log*"))
    Vigil(host).assert_all()


def test_sigterm_ends_the_agent_while_libvirtd_is_frozen_in_a_call(host, api, virt):
    host.idler("web")
    guest, libvirtd = host.guest("web"), virt.libvirtd()
    libvirtd.suspend()
    try:
        host.set_volumes("web", empty_disk("data"))
        host.await_log('attach volume "data"')
        host.stop()
    finally:
        libvirtd.resume()
    assert guest.domain.isActive()
    Vigil(host.start()).assert_all()


@pytest.mark.parametrize("plugin", [pytest.param("isolated", marks=pytest.mark.slow), "bridge"])
def test_a_hot_plug_that_libvirtd_did_not_survive_is_finished_and_can_be_undone(
    make_host, api, virt, plugin
):
    host = make_host(network_interface_plugin_name=plugin).start()
    guest = (vigil := Vigil(host)).over("web")
    data, status = empty_disk("data", "500Mi"), virt.folder / f"run/libvirt/qemu/{guest.id}.xml"

    # It dies at the first of its commands to QEMU.
    guest.qemu.suspend()
    host.set_volumes("web", data, empty_disk("half"))
    eventually(lambda: guest.domain.controlInfo()[0] == libvirt.VIR_DOMAIN_CONTROL_OCCUPIED)
    virt.libvirtd().kill()
    guest.qemu.resume()
    api.await_devices("web", "root", "data", "half")

    # It dies after the last, before it has noted the device. So that is put back by hand.
    before, nic = status.read_bytes(), api.nic("eth0", "10.0.0.5")
    host.set_volumes("web", data, empty_disk("half"), empty_disk("whole"))
    host.edit("web", networkInterfaces=[nic])
    api.await_devices("web", "root", "data", "half", "whole", "eth0")
    guest.disk("odd")
    host.stop()
    with contextlib.closing(sqlite3.connect(host.state_dir / "private/machines.db")) as database:
        doubted = '["ua-volume-d2hvbGU", "ua-networkinterface-eth0"]'
        change = "CAST(json_set(CAST(record AS TEXT), '$.stranded', json(?)) AS BLOB)"
        database.execute(f"UPDATE machines SET record = {change}", (doubted,))
        database.commit()
    status.write_bytes(before)
    virt.libvirtd().kill()
    host.start()
    api.await_condition("web", "libvirtd died while plugging it in")
    vigil.assert_all()

    host.set_volumes("web", data)
    host.edit("web", networkInterfaces=[])
    api.await_devices("web", "root", "data")
    assert not any("-whole/" in each.path for each in guest.qemu.open_files())
    eventually(lambda: virt.filtered_taps() == [])
    host.set_volumes("web", data, empty_disk("whole"))
    host.edit("web", networkInterfaces=[nic])
    api.await_devices("web", "root", "data", "whole", "eth0")
    vigil.assert_all()


def test_the_filter_of_a_lost_nic_stays_while_the_guest_has_it_and_passes_to_no_other(
    make_host, api, virt
):
    host = make_host(network_interface_plugin_name="bridge", gc_vm_graceful_shutdown_timeout="0")
    host.start().idler("web")
    guest = host.guest("web")
    status = virt.folder / f"run/libvirt/qemu/{guest.id}.xml"
    before = status.read_bytes()
    host.edit("web", networkInterfaces=[api.nic("eth0", "10.0.0.5")])
    api.await_devices("web", "root", "eth0")
    (tap,) = virt.filtered_taps()

    # Neither libvirt nor the record knows of the hot-plug now, as after the loss of a database.
    host.stop()
    status.write_bytes(before)
    virt.libvirtd().kill()
    host.start()
    api.await_condition("web", "libvirtd died while plugging it in")
    assert virt.filtered_taps() == [tap]

    host.edit("web", power="Off")
    api.await_state("web", "Shutdown")
    eventually(lambda: virt.filtered_taps() == [])
    assert tap not in sh("ebtables", "-t", "nat", "-L")


@pytest.mark.slow
def test_a_jump_of_the_clock_ends_no_retention_time(make_host, api, folder):
    host, clock = make_host(detached_disk_retention="1h"), folder / "clock"
    clock.write_text("+0")
    host.environment |= {
        "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
        "FAKETIME_TIMESTAMP_FILE": str(clock),
        "FAKETIME_CACHE_DURATION": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    (vigil := Vigil(host.start(heartbeat_interval="500ms"))).over("web")

    def agents_day():
        lease = api.inside(LEASE_NAMESPACE).get("Lease", host.pool)
        return datetime.datetime.fromisoformat(lease["spec"]["renewTime"]).toordinal()

    today, data = agents_day(), empty_disk("data", "500Mi")
    host.set_volumes("web", data, empty_disk("kept"))
    api.await_devices("web", "root", "data", "kept")
    host.set_volumes("web", data)
    api.await_devices("web", "root", "data")
    for jump, arrived in (
        ("+200d", lambda: agents_day() > today + 9),
        ("-1h", lambda: agents_day() < today + 9),
    ):
        clock.write_text(jump)
        eventually(arrived)
        host.set_volumes("web", data, empty_disk(name := f"after{len(jump)}"))
        api.await_devices("web", "root", "data", name)
    assert list(host.state_dir.glob("machines/*/volumes/*-kept/disk.raw"))
    vigil.assert_all()
