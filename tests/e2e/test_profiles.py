"""The hardware that a MachineProfile gives."""

import pytest

from poollet.demo.tiny_guest import GREETING
from tests.lab.base import eventually
from tests.lab.host import empty_disk
from tests.lab.tpm import DEFINE, READ, WRITE, ask_tpm


def named(profile):
    return {"annotations": {"poollet.dev/profile": profile}}


def test_a_profile_applies_at_the_next_start_and_the_tpm_keeps_its_state(host, api):
    api.put("MachineProfile", "pc", spec={"tpm": True})
    guest = host.boot("pc", nics=[api.nic("eth0")], metadata=named("pc"))
    for command in (DEFINE, WRITE):
        assert ask_tpm(guest, command)[12:20] == "00000000"

    for change, cause in (
        ({"tpm": False}, "TPM can't be removed"),
        ({"tpm": True, "cpuModel": "Pentium-9"}, "can't run the CPU model"),
        ({"tpm": True, "secureBoot": True}, "Secure Boot can't be switched"),
        ({"tpm": True, "bootOrder": ["cd"]}, '"cd" in its bootOrder'),
    ):
        api.put("MachineProfile", "pc", spec=change)
        api.await_condition("pc", cause, "HardwareApplied")
    drive = {"name": "cd", "image": "never-imported"}
    api.put("MachineProfile", "pc", spec={"tpm": True, "cdroms": [drive]})
    api.await_condition("pc", 'CD-ROM "cd": image never-imported')  # before any restart
    api.delete("MachineProfile", "pc")
    api.await_condition("pc", "does not exist", "HardwareApplied")
    assert api.condition("pc")["status"] == "True"

    api.put("MachineProfile", "pc", spec={"tpm": True, "nicModel": "e1000e", "cpuModel": "kvm64"})
    api.await_condition("pc", "next start: NIC model, CPU model", "HardwareApplied")
    guest = host.power_cycle("pc")
    assert b"a secret".hex() in ask_tpm(guest, READ)
    assert "Common KVM processor" in guest.run("grep -m1 'model name' /proc/cpuinfo")
    assert "0x10d3" in guest.run("cat /sys/bus/pci/devices/*/device")  # Intel's 82574L

    state = host.virt.folder / "lib/libvirt/swtpm" / guest.id
    assert state.exists()
    api.delete("Machine", "pc")
    api.await_gone("Machine", "pc")
    assert not state.exists()


def test_secure_boot_refuses_an_unsigned_loader(host, api, uefi_image):
    api.put("MachineProfile", "secure", spec={"secureBoot": True})
    host.machine("kernel", metadata=named("secure"))
    api.await_condition("kernel", "Secure Boot needs a disk with a boot loader")
    host.machine("unsigned", image=uefi_image, size="small", metadata=named("secure"))
    guest = host.guest("unsigned")
    eventually(lambda: "Access Denied" in guest.serial_log, timeout=120)
    assert GREETING not in guest.serial_log
    api.put("MachineProfile", "secure", spec={})
    api.await_condition("unsigned", "Secure Boot can't be switched", "HardwareApplied")


@pytest.mark.slow
def test_a_sata_disk_comes_at_a_restart_and_readiness_outlasts_the_agent(host, api):
    probe = {"serial": {"text": GREETING}}
    api.put("MachineProfile", "old", spec={"diskBus": "sata", "readinessProbe": probe})
    host.boot("pc", metadata=named("old"))
    ready = eventually(lambda: (c := api.condition("pc", "GuestReady"))["status"] == "True" and c)
    host.kill()
    host.start()
    host.set_volumes("pc", empty_disk("data"))
    api.await_condition("pc", "only at a restart", "VolumesReady")
    assert api.condition("pc", "GuestReady") == ready

    request = {"poollet.dev/restart": "2030-01-01T00:00:00Z"}
    api.patch("Machine", "pc", metadata={"annotations": request})
    eventually(lambda: api.get("Machine", "pc")["metadata"]["annotations"]["poollet.dev/restarted"])
    api.await_devices("pc", "root", "data")
    eventually(lambda: api.condition("pc", "GuestReady")["status"] == "True")
    assert host.guest("pc").serial_log.count(GREETING) == 2  # the first boot's does not count
