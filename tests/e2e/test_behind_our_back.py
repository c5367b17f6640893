"""Operators, guests and crashes change things that poollet made."""

import contextlib
import re

import libvirt
import psutil
import pytest

from tests.e2e.test_networks import await_address
from tests.e2e.test_volumes import read, write
from tests.lab.base import eventually, sh
from tests.lab.host import empty_disk
from tests.lab.virt import name_of


def virsh(virt, *arguments):
    return sh("virsh", "-c", virt.uri, *arguments)


@pytest.mark.slow
def test_nothing_is_lost_after_a_snapshot_by_virsh_and_the_way_out_works(host, api, virt):
    guest = host.boot("web", nics=[api.nic("eth0", "10.1.0.5")])
    ours = guest.xml.find("devices/disk/source").get("file")
    virsh(virt, "snapshot-create-as", guest.id, "before", "--disk-only")
    write(guest, "oda", "precious")
    host.set_volumes("web", empty_disk("data"))
    host.edit("web", networkInterfaces=[])
    api.await_devices("web", "root", "data")
    said = api.await_condition("web", "outside of poollet")
    assert said["reason"] == "DiskChanged"
    assert str(host.state_dir) not in said["message"]
    assert read(host.power_cycle("web"), "oda") == "precious"
    api.await_devices("web", "root", "data")

    way_out = re.search("virsh (blockcommit .*--pivot)", said["message"])[1]
    virsh(virt, *way_out.replace("STATE_DIR", str(host.state_dir)).split())
    eventually(lambda: api.condition("web")["reason"] == "Running")
    assert read(host.power_cycle("web"), "oda") == "precious"
    assert guest.xml.find("devices/disk/source").get("file") == ours

    assert guest.domain.snapshotNum() == 1
    api.delete("Machine", "web")
    api.await_gone("Machine", "web")
    assert virt.domain_ids() == []


def test_a_disk_that_virsh_added_is_not_dropped(host, api, virt, folder):
    host.machine("web", power="Off")
    api.await_devices("web", "root")
    guest = host.guest("web", "Shutdown")
    (folder / "extra").write_bytes(bytes(4096))
    virsh(virt, "attach-disk", guest.id, folder / "extra", "vdx", "--config")
    host.set_volumes("web", empty_disk("data"))
    said = api.await_condition("web", "the disk vdx was added outside of poollet")
    virsh(virt, *said["message"].partition("virsh ")[2].split())
    api.await_devices("web", "root", "data")


@pytest.mark.slow
def test_a_guest_that_goes_to_sleep_is_woken(host, api):
    guest = host.boot("web")
    qemu = guest.qemu
    guest.run("(sleep 1; echo mem >/sys/power/state; echo awake-again >/dev/console) & true")
    eventually(lambda: "Woken" in dict(api.events("web")))
    eventually(lambda: "awake-again\n" in guest.serial_log.replace("\r", ""))
    assert (guest.qemu, guest.domain.state()[0]) == (qemu, libvirt.VIR_DOMAIN_RUNNING)


def test_a_nic_keeps_the_plug_in_that_made_it(make_host, api, virt):
    host = make_host(network_interface_plugin_name="bridge", gc_vm_graceful_shutdown_timeout="0")
    old = api.nic("old", "10.1.0.5")
    host.start().idler("web", nics=[old])
    guest = host.guest("web")
    host.stop()
    host.start(network_interface_plugin_name="isolated")
    host.edit("web", power="Off")
    api.await_state("web", "Shutdown")
    host.edit("web", power="On", networkInterfaces=[old, api.nic("new", "10.1.0.6")])
    host.guest("web")
    api.await_devices("web", "root", "old", "new")
    assert [nic.get("type") for nic in guest.xml.findall("devices/interface")] == [
        "network",
        "user",
    ]

    api.delete("Machine", "web")
    api.await_gone("Machine", "web")
    assert virt.connection.listAllNetworks() == virt.connection.listAllNWFilters() == []
    assert list(host.state_dir.glob("networks/plt*")) == []


def test_a_dhcp_server_that_dies_is_started_again_with_the_links_untouched(make_host, api, virt):
    host = make_host(network_interface_plugin_name="bridge").start()
    guest = host.boot("web", nics=[api.nic("eth0", "10.1.0.5")])
    await_address(guest, "10.1.0.5")
    links = sh("ip", "-o", "link")
    for each in virt.processes():
        if name_of(each) == "dnsmasq":
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
    host.await_log("its dnsmasq had died")
    assert "lease of 10.1.0.5 obtained" in guest.run("udhcpc -fqn -i eth0 -s /bin/true")
    assert sh("ip", "-o", "link") == links


def test_filter_chains_that_a_killed_libvirtd_left_are_cleared(make_host, api, virt):
    host = make_host(network_interface_plugin_name="bridge").start()
    host.idler("web", nics=[api.nic("eth0", "10.1.0.5")])
    host.guest("web")
    before = sh("ebtables", "-t", "nat", "-L")
    for chain, tap in (("libvirt-J-vnet901", "vnet901"), ("libvirt-I-vnet902", "vnet902")):
        sh("ebtables", "-t", "nat", "-N", chain, "-P", "DROP")
        sh("ebtables", "-t", "nat", "-A", "PREROUTING", "-i", tap, "-j", chain)
    virt.libvirtd().kill()
    host.await_log("cleared filter chains")
    assert sh("ebtables", "-t", "nat", "-L") == before
    assert len(virt.filtered_taps()) == 1


def test_files_of_no_machine_and_a_machine_that_is_no_longer_followed_are_told_of(make_host, api):
    host = make_host()
    (stray := host.state_dir / "machines/stray").mkdir(parents=True)
    host.start().await_log(f"{stray} belongs to no machine")
    host.machine("web", power="Off")
    api.await_state("web", "Shutdown")
    managed = {"annotations": {"common.ironcore.dev/managed-by": "someone"}}
    api.patch("Machine", "web", metadata=managed)
    eventually(lambda: "is no longer followed" in dict(api.events("web"))["NotFollowed"])
    assert stray.exists()
