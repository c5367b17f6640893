import signal

import libvirt
import pytest

from tests.lab.base import eventually
from tests.lab.host import empty_disk


def write(guest, device, text):
    guest.run(f"echo {text} | dd of={guest.disk(device)} conv=fsync")


def read(guest, device):
    return guest.run(f"head -n1 {guest.disk(device)} | head -c20")


def size_of(guest, device):
    return int(guest.run(f"blockdev --getsize64 {guest.disk(device)}"))


def claimant(api, name):
    return api.get("Volume", name)["spec"].get("claimRef", {}).get("name")


def test_a_local_disk_comes_grows_goes_and_returns_with_its_data(host, api):
    guest = host.boot("web")
    qemu = guest.qemu
    host.set_volumes("web", empty_disk("data"))
    api.await_devices("web", "root", "data")
    write(guest, "odb", "precious")
    serials = guest.disks().keys()

    host.set_volumes("web", empty_disk("data", "32Mi"))
    eventually(lambda: size_of(guest, "odb") == 32 << 20)
    host.set_volumes("web")
    api.await_devices("web", "root")
    assert len(guest.disks()) == 1

    host.set_volumes("web", empty_disk("data", "1Mi"))
    api.await_devices("web", "root", "data")
    assert (read(guest, "odb"), size_of(guest, "odb")) == ("precious", 32 << 20)
    assert guest.disks().keys() == serials
    assert guest.qemu == qemu


def test_changes_reach_a_machine_that_is_off(host, api):
    host.machine("web", [empty_disk("old"), empty_disk("kept")], power="Off")
    api.await_devices("web", "root", "old", "kept")
    root = {"name": "root", "localDisk": {"image": host.registry.guest, "sizeLimit": "1Gi"}}
    host.edit("web", volumes=[root, empty_disk("new"), empty_disk("kept", "16Mi")])
    api.await_devices("web", "root", "new", "kept")

    host.edit("web", power="On")
    guest = host.guest("web").await_boot()
    assert [serial[:3] for serial in guest.disks()] == ["oda", "odc", "odd"]
    assert (size_of(guest, "oda"), size_of(guest, "odc")) == (1 << 30, 16 << 20)
    assert guest.run("head -c18 /dev/vda") == "a root file system"
    disks = list(host.state_dir.glob("machines/*/volumes/*/disk.[rq]*"))
    assert len(disks) == 4
    assert all(disk.stat().st_blocks * 512 < 1 << 20 for disk in disks)


def test_a_detached_disk_goes_after_the_retention_time(make_host, api):
    host = make_host(detached_disk_retention="1s").start()
    host.machine("web", [empty_disk("data")], power="Off")
    api.await_devices("web", "root", "data")
    host.set_volumes("web")
    eventually(lambda: not list(host.state_dir.glob("machines/*/volumes/*-data")))
    assert list(host.state_dir.glob("machines/*/volumes/*-root"))


def test_a_ceph_volume_keeps_its_data_and_grows_live(make_host, api, ceph, virt):
    host = make_host(volume_cache_policy="writeback").start()
    guest, volume = host.boot("web"), ceph.volume(api, "data")
    host.set_volumes("web", volume)
    api.await_devices("web", "root", "data")
    assert claimant(api, "data") == "web"
    assert guest.xml.find("devices/disk[@type='network']/driver").get("cache") == "writeback"
    write(guest, "odb-handle-data", "precious")

    host.set_volumes("web")
    eventually(lambda: claimant(api, "data") is None)
    assert len(guest.disks()) == 1
    assert virt.connection.listAllSecrets() == []
    host.set_volumes("web", volume)
    api.await_devices("web", "root", "data")
    assert read(guest, "odb") == "precious"

    # The Volume's status lags behind its provider, and must not shrink the image.
    ceph.run("rbd", "resize", "--size=64M", ceph.last_image)
    api.patch("Volume", "data", status={"resources": {"storage": "32Mi"}})
    eventually(lambda: size_of(guest, "odb") == 64 << 20)
    assert ceph.size(ceph.last_image) == 64 << 20
    assert read(host.power_cycle("web"), "odb") == "precious"


def test_an_encrypted_volume_is_plugged_as_soon_as_libvirt_can(host, api, ceph, virt):
    guest = host.boot("web")
    host.set_volumes("web", ceph.volume(api, "data", passphrase=b"sesame"))
    if virt.connection.getLibVersion() < 9_005_000:
        api.await_condition("web", "it comes at the next power-on", "VolumesReady")
        guest = host.power_cycle("web")
    api.await_devices("web", "root", "data")
    write(guest, "odb", "precious")
    assert read(host.power_cycle("web"), "odb") == "precious"
    ceph.run("rbd", "export", ceph.last_image, host.state_dir / "exported")
    assert b"precious" not in (host.state_dir / "exported").read_bytes()

    ceph.run("rbd", "resize", "--size=36M", ceph.last_image)
    api.patch("Volume", "data", status={"resources": {"storage": "32Mi"}})
    eventually(lambda: size_of(guest, "odb") == 32 << 20)
    assert ceph.size(ceph.last_image) == 36 << 20
    # A provider may count the header in the Volume's size, which the guest then never reaches.
    ceph.run("rbd", "resize", "--size=64M", ceph.last_image)
    api.patch("Volume", "data", status={"resources": {"storage": "64Mi"}})
    eventually(lambda: size_of(guest, "odb") == 60 << 20)
    ceph.run("rbd", "resize", "--size=66M", ceph.last_image)
    api.patch("Volume", "data", status={"resources": {"storage": "66Mi"}})
    api.await_condition("web", "it grew by less than its LUKS header", "VolumesReady")
    assert (ceph.size(ceph.last_image), read(guest, "odb")) == (66 << 20, "precious")
    host.set_volumes("web")
    eventually(lambda: virt.connection.listAllSecrets() == [])


def test_nothing_is_detached_while_its_inputs_are_missing(host, api, ceph):
    guest = host.boot("web", [ceph.volume(api, "data")], [api.nic("eth0", "10.0.0.5")])
    devices = guest.domain.XMLDesc()

    api.delete("Secret", "data-ceph")
    api.delete("Network", "net")
    api.patch("Volume", "data", status={"state": "Pending"})
    api.await_condition("web", "is Pending, not Available", "VolumesReady")
    api.await_condition("web", "/net does not exist", "NetworkInterfacesReady")
    api.delete("Volume", "data")
    api.await_condition("web", "/data does not exist", "VolumesReady")

    api.await_devices("web", "root", "data", "eth0")
    assert guest.domain.XMLDesc() == devices
    assert "detach" not in host.log


def test_an_unplug_that_the_guest_ignores_holds_the_claim_until_it_is_done(host, api, ceph):
    guest = host.boot("web", [ceph.volume(api, "data")])
    guest.domain.suspend()
    host.set_volumes("web")
    api.await_condition("web", "has not let go of it yet", "VolumesReady")
    assert api.devices("web")["data"] == "Attached"
    assert claimant(api, "data") == "web"

    guest.domain.resume()
    api.await_devices("web", "root")
    eventually(lambda: claimant(api, "data") is None)


def test_of_two_machines_on_two_hosts_exactly_one_gets_a_volume(make_host, api, ceph):
    hosts = {name: make_host().start() for name in ("a", "b")}
    entry = {"name": "data", "volumeRef": {"name": "data"}}
    for name, host in hosts.items():
        host.machine(name, [entry], power="Off")
        api.await_condition(name, "/data does not exist")
    ceph.volume(api, "data")

    winner = eventually(lambda: claimant(api, "data"))
    loser = "a" if winner == "b" else "b"
    api.await_devices(winner, "root", "data")
    api.await_condition(loser, f"is claimed by Machine {api.namespace}/{winner}")
    assert "machineID" not in api.status(loser)
    api.delete("Machine", winner)
    api.await_devices(loser, "root", "data")


def test_rapid_changes_end_as_the_spec_says(host, api, ceph, virt):
    guest = host.boot("web")
    plain, secret = ceph.volume(api, "plain"), ceph.volume(api, "secret", passphrase=b"x")
    for volumes in [[plain, empty_disk("a")], [secret], [], [empty_disk("a"), secret, plain]] * 3:
        host.set_volumes("web", *volumes)
    host.set_volumes("web", empty_disk("last"))

    api.await_devices("web", "root", "last")
    eventually(lambda: len(guest.disks()) == 2)
    eventually(lambda: virt.connection.listAllSecrets() == [])
    eventually(lambda: (claimant(api, "plain"), claimant(api, "secret")) == (None, None))


def test_a_silent_ceph_gives_a_condition_and_does_not_stall_the_guest(host, api, ceph):
    guest, volume = host.boot("web"), ceph.volume(api, "data")
    ceph.mon.send_signal(signal.SIGSTOP)
    try:
        host.set_volumes("web", volume)
        api.await_condition("web", "no answer within 10 s", "VolumesReady")
        assert guest.run("echo alive") == "alive"
    finally:
        ceph.mon.send_signal(signal.SIGCONT)
    api.await_devices("web", "root", "data")


@pytest.fixture
def unknown_driver(api):
    api.put("Volume", "odd", spec={})
    api.patch(
        "Volume", "odd", status={"state": "Available", "access": {"driver": "nfs", "handle": "h"}}
    )
    return {"name": "odd", "volumeRef": {"name": "odd"}}


def test_bad_devices_say_why_and_disturb_no_other(host, api, registry, unknown_driver):
    guest = host.boot("web")
    qemu = guest.qemu
    too_small = {"name": "small", "localDisk": {"image": registry.guest, "sizeLimit": "1Ki"}}
    host.set_volumes("web", unknown_driver, too_small, empty_disk("good"))
    host.edit("web", networkInterfaces=[api.nic("eth0", "10.0.0.300")])

    for text, kind in [
        ("there is no volume driver 'nfs'", "VolumesReady"),
        ("its size of 4096 bytes is below", "VolumesReady"),
        ("'10.0.0.300', which is no IP address", "NetworkInterfacesReady"),
    ]:
        api.await_condition("web", text, kind)
        eventually(lambda text=text: text in str(api.events("web")).replace("\\", ""))
    eventually(lambda: api.devices("web")["good"] == "Attached")
    assert (guest.qemu, guest.domain.state()[0]) == (qemu, libvirt.VIR_DOMAIN_RUNNING)
    assert len(host.power_cycle("web").disks()) == 2


def test_when_the_slots_run_out_the_rest_is_untouched(host, api):
    host.machine("web", [empty_disk(f"d{n}") for n in range(28)], power="Off")
    api.await_devices("web", "root", *(f"d{n}" for n in range(28)))
    host.edit("web", networkInterfaces=[api.nic("eth0", "10.0.0.5")])
    api.await_condition("web", "all 29 PCI slots", "NetworkInterfacesReady")
    assert api.condition("web", "VolumesReady")["status"] == "True"


def test_cloud_init_data_comes_on_a_cd_which_takes_no_disks_name(host, api):
    api.secret("boot", {"ignition.yaml": b"\xef\xbb\xbf#cloud-config\r\nusers: []\r\n"})
    guest = host.boot(
        "web",
        [empty_disk("data")],
        [api.nic("eth0", "10.0.0.5")],
        ignitionRef={"name": "boot"},
        guestConfig={"hostname": "shop"},
    )
    assert guest.run("ls /dev/vd* | cat; mount -t iso9660 -r /dev/sr0 /mnt") == "/dev/vda\n/dev/vdb"
    assert guest.run("head -n1 /mnt/user-data") == "#cloud-config"
    expected = f'{{"instance-id": "{guest.id}", "local-hostname": "shop"}}'
    assert guest.run("cat /mnt/meta-data") == expected
    assert guest.run("cat /sys/class/net/eth0/address") in guest.run("cat /mnt/network-config")
    assert "boot]" in guest.run("cat /mnt/vendor-data; umount /mnt")

    # A guest that reboots by itself reads the same seed again, and finds a new NIC in it.
    host.edit("web", networkInterfaces=[api.nic("eth0", "10.0.0.5"), api.nic("eth1", "10.0.0.6")])
    mac = eventually(lambda: guest.run("cat /sys/class/net/eth1/address 2>/dev/null"))
    reread = "mount -t iso9660 -r /dev/sr0 /mnt; cat /mnt/network-config; umount /mnt"
    eventually(lambda: mac in guest.run(reread))
