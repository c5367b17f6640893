import hashlib
import os
import stat

import libvirt

from poollet.demo.tiny_guest import COMMAND_LINE
from tests.lab.base import ROOT, eventually
from tests.lab.host import empty_disk
from tests.lab.images import guest_files

EXAMPLES = ROOT / "examples"


def test_a_machine_boots_powers_off_and_on_and_leaves_nothing(host, api, virt):
    room = eventually(host.allocatable)
    ignition = os.urandom(3000) + b",\n<&>"
    api.secret("boot", {"ignition.yaml": ignition})
    guest = host.boot("web", nics=[api.nic("eth0", "10.0.0.5")], ignitionRef={"name": "boot"})

    assert hashlib.sha256(ignition).hexdigest() in guest.serial_log
    assert guest.qemu.uids().effective != 0
    assert api.condition("web")["status"] == "True"
    eventually(lambda: host.allocatable() == room - 1)
    eventually(lambda: ("Started", "the VM started") in api.events("web"))
    mac = guest.run("cat /sys/class/net/eth0/address")
    guest.run("echo kept | dd of=/dev/vda conv=fsync")

    host.edit("web", power="Off")
    api.await_state("web", "Shutdown")
    assert not guest.domain.isActive()
    assert api.devices("web") == {"root": "Attached", "eth0": "Attached"}
    host.edit("web", power="On")
    guest = host.guest("web").await_boot(2)
    assert guest.run("head -c4 /dev/vda; cat /sys/class/net/eth0/address") == "kept" + mac

    api.delete("Machine", "web")
    api.await_gone("Machine", "web")
    assert virt.domain_ids() == []
    assert list(host.state_dir.glob("machines/[!.]*")) == []
    assert "machineRef" not in api.get("NetworkInterface", "eth0")["spec"]
    assert "power was cut" not in host.log
    eventually(lambda: host.allocatable() == room)


def test_the_guest_sees_what_ironcore_shows_it(host, api, uefi_image):
    variable = {"name": "Role", "uuid": "8be4df61-93ca-11d2-aa0d-00e098032b8d", "value": "web"}
    disks = [empty_disk("data", device="odc"), {"name": "plain", "emptyDisk": {}}]
    guest = host.boot("web", disks, image=uefi_image, size="small", efiVars=[variable])

    digest = hashlib.sha1(f"{guest.id}:data".encode()).digest()
    handle = bytes([digest[0] | 0x80, *digest[1:8]]).hex().upper()
    assert guest.domain.name() == guest.id
    assert f"odc-{handle}" in guest.disks()
    assert api.status("web")["volumes"][1]["handle"] == handle
    assert guest.xml.find("devices/disk/alias[@name='ua-volume-ZGF0YQ']") is not None
    assert guest.xml.find("devices/disk/target[@dev='vdc']") is not None
    assert len(guest.xml.findall("devices/controller[@model='pcie-root-port']")) == 4
    assert guest.xml.find("devices/rng").get("model") == "virtio"
    assert guest.run(f"blockdev --getsize64 {guest.disk('odb')}; nproc") == f"{500 << 20}\n2"
    read_variable = "mount -t efivarfs none /mnt; tail -c3 /mnt/Role-8be4df61*"
    assert guest.run(read_variable) == "web"


def test_the_examples_work_as_they_are(make_host, api):
    host = make_host(pool_name="demo", network_interface_plugin_name="bridge").start()
    files = guest_files()
    imported = host.cli(
        *("image", "import", "tiny", f"--command-line={COMMAND_LINE}"),
        *(f"--kernel={files}/kernel", f"--initramfs={files}/initramfs"),
    )
    assert imported.returncode == 0, imported.stderr

    api.apply_file(EXAMPLES / "machine.yaml")
    guest = host.guest("web-1").await_boot()
    api.apply_file(EXAMPLES / "devices.yaml")
    api.await_devices("web-1", "root", "data", "eth0")
    eventually(lambda: "eth0 has address 10.78.0.11" in guest.serial_log)


def test_a_machine_that_is_created_off_has_no_running_vm(host, api):
    host.machine("web", power="Off")
    api.await_devices("web", "root")
    assert not host.guest("web", "Shutdown").domain.isActive()


def test_a_vm_that_dies_is_reported_and_started_again(host, api):
    host.idler("web")
    guest = host.guest("web")
    first = guest.qemu
    first.kill()
    eventually(lambda: "Stopped" in dict(api.events("web")))
    eventually(lambda: guest.qemu not in (None, first))
    api.await_state("web", "Running")


def test_a_guest_that_ignores_the_button_loses_its_power_after_the_timeout(make_host, api):
    host = make_host(gc_vm_graceful_shutdown_timeout="1s").start()
    host.machine("web", image=None)
    host.guest("web")
    api.delete("Machine", "web")
    api.await_gone("Machine", "web")
    assert "its power was cut" in host.log


def test_a_guest_agent_channel_with_no_agent_does_not_delay_the_button(make_host, api):
    host = make_host(guest_agent_type="Qemu").start()
    guest = host.boot("web")
    assert guest.xml.find("devices/channel/target").get("name") == "org.qemu.guest_agent.0"
    host.edit("web", power="Off")
    api.await_state("web", "Shutdown")
    assert guest.domain.state()[1] == libvirt.VIR_DOMAIN_SHUTOFF_SHUTDOWN


def test_deletion_ends_when_the_domain_is_already_gone(host, api, virt):
    host.machine("web")
    host.guest("web")
    host.stop()
    virt.clear()
    api.delete("Machine", "web")
    host.start()
    api.await_gone("Machine", "web")
    assert virt.domain_ids() == []


def test_at_rest_and_over_a_restart_only_the_lease_is_written(make_host, api, cluster):
    host = make_host(heartbeat_interval="300ms").start()
    host.machine("web", [empty_disk("data")], [api.nic("eth0", "10.0.0.5")])
    qemu = host.guest("web").qemu
    eventually(lambda: "Started" in dict(api.events("web")))
    host.await_heartbeats(3)
    writes, status = cluster.writes_of(host.pool), api.status("web")

    for end in (host.stop, host.kill):
        end()
        host.start()
        host.await_heartbeats(4)
    assert cluster.writes_of(host.pool) == writes
    assert api.status("web") == status
    assert host.guest("web").qemu == qemu


def test_only_machines_of_the_pool_that_pass_the_filter_are_handled(make_host, api):
    host = make_host(watch_filter="blue").start()
    blue = {"labels": {"common.ironcore.dev/watch-filter": "blue"}}
    managed = blue | {"annotations": {"common.ironcore.dev/managed-by": "someone"}}
    host.machine("unlabelled", power="Off")
    host.machine("managed", power="Off", metadata=managed)
    elsewhere = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": "other"}}
    api.put("Machine", "elsewhere", blue, spec=elsewhere)
    asking = blue | {"annotations": {"reconcile.common.ironcore.dev/requested-at": "now"}}
    host.machine("ours", power="Off", metadata=asking)

    api.await_state("ours", "Shutdown")
    held = [each["metadata"] for each in api.list("Machine") if "finalizers" in each["metadata"]]
    assert [(each["name"], each.get("annotations")) for each in held] == [("ours", None)]


def test_secrets_reach_no_log_event_command_line_or_readable_file(host, api, ceph):
    api.secret("boot", {"ignition.yaml": b"#cloud-config\npassword: planted-ignition\n"})
    volume = ceph.volume(api, "data", passphrase=b"planted-passphrase")
    guest = host.boot("web", [volume], ignitionRef={"name": "boot"})

    seen = [host.log, str(api.list("Event")), str(api.status("web")), guest.domain.XMLDesc()]
    seen += [str(each.cmdline()) for each in host.virt.processes()]
    for path in [*host.state_dir.rglob("*"), *host.virt.folder.glob("log/**/*")]:
        if path.is_file() and path.stat().st_mode & (stat.S_IROTH | stat.S_IRGRP):
            seen.append(path.read_text("latin-1"))
    for secret in ("planted-", ceph.key.decode()):
        assert not any(secret in text for text in seen)
    assert stat.S_IMODE((host.state_dir / "iri.sock").stat().st_mode) == 0o600
    assert stat.S_IMODE((host.state_dir / "private").stat().st_mode) == 0o700
