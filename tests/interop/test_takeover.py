import re

import pytest

from tests.lab.base import eventually, sh
from tests.lab.host import poollet, runtime_client
from tests.lab.ironcore import libvirt_provider, local_disk, machinepoollet, program, runtime_flags


@pytest.mark.timeout(600)
def test_a_running_host_is_taken_over_and_no_guest_notices(
    make_host, daemons, api, virt, ceph, uefi_image, folder
):
    host, flags = make_host(), runtime_flags(folder, virt)
    provider = daemons(libvirt_provider(folder, flags))
    with runtime_client(flags["address"]):
        agent = daemons(machinepoollet(folder, host, flags["address"]))
    agent.kill()
    agent.launch(
        heartbeat_interval="1s", heartbeat_lease_duration="5s", heartbeat_status_timeout="900ms"
    )
    api.put("Volume", "remote", spec={})
    ceph.provide(api, "remote")
    remote = {"name": "remote", "volumeRef": {"name": "remote"}}
    nic = api.nic("first", "10.0.0.5")
    guest = host.boot("web", [local_disk("data"), remote], [nic], image=uefi_image)
    api.await_devices("web", "root", "data", "remote", "first")
    guest.run(f"echo precious | dd of={guest.disk('odb')} conv=fsync")
    qemu, xml, serials = guest.qemu, guest.domain.XMLDesc(), set(guest.disks())
    mac = guest.xml.find("devices/interface/mac").get("address")
    old = flags["libvirt_provider_dir"]

    agent.kill()
    assert host.launch(libvirt_provider_dir=old).process.wait(60) == 1
    assert "libvirt-provider still runs" in host.log
    provider.kill()
    (old / "store/machines/damaged").write_text("{")
    records = {path: path.read_bytes() for path in old.glob("store/machines/*")}
    host.start()
    eventually(lambda: api.status("web")["machineID"] == f"poollet://{guest.id}")
    api.await_devices("web", "root", "data", "remote", "first")
    assert (guest.qemu, guest.domain.XMLDesc()) == (qemu, xml)
    assert not re.search("attach|detach", host.log)
    assert "store/machines/damaged can't be taken over" in host.log
    assert "Hello from" in host.cli("logs", "web").stdout

    volumes = api.get("Machine", "web")["spec"]["volumes"]
    host.edit(
        "web",
        volumes=[*volumes, local_disk("more")],
        networkInterfaces=[nic, api.nic("second", "10.0.0.6")],
    )
    api.await_devices("web", "root", "data", "remote", "more", "first", "second")
    eventually(lambda: len(guest.disks()) == 4)
    host.edit("web", volumes=volumes, networkInterfaces=[nic])
    api.await_devices("web", "root", "data", "remote", "first")

    host.power_cycle("web")
    assert set(guest.disks()) == serials
    assert (
        guest.run(f"head -n1 {guest.disk('odb')}; cat /sys/class/net/eth0/address")
        == f"precious\n{mac}"
    )
    api.delete("Machine", "web")
    api.await_gone("Machine", "web")
    host.stop()
    host.start()
    eventually(lambda: host.cli("machines", "-o", "json").stdout.strip() == "[]")
    assert virt.domain_ids() == list(old.rglob("disk.raw")) == []
    assert {path: path.read_bytes() for path in records} == records


@pytest.mark.parametrize(
    ("theirs", "ours"), [("machinepoollet", "run"), ("libvirt-provider", "runtime")]
)
def test_every_flag_of_theirs_is_known_here(theirs, ours):
    flags = set(re.findall(r"^ +(--[-\w]+)", sh(program(theirs), "--help"), re.MULTILINE))
    assert len(flags) > 30
    assert poollet(ours, *(f"{flag}=false" for flag in flags), "--help").returncode == 0
