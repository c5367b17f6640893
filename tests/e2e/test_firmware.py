"""Which firmware a guest gets, and that an upgrade of the host's packages never changes it."""

import json
import shutil
from pathlib import Path

import pytest

from poollet.base.errors import Transient
from poollet.runtime.host.firmware import find_firmware
from tests.lab.base import eventually, sh
from tests.lab.host import empty_disk

DESCRIPTORS = "/usr/share/qemu/firmware"
VARIABLE = {"name": "Role", "uuid": "8be4df61-93ca-11d2-aa0d-00e098032b8d", "value": "web"}
FIRST_WITH_QCOW2 = 9_002_000

pytestmark = pytest.mark.slow


class Packages:
    """Firmware as a distribution installs it. Only libvirt and the agent see it."""

    def __init__(self, folder):
        self.folder, self.descriptors = folder, folder / "descriptors"
        self.descriptors.mkdir()
        self._real = find_firmware("x86_64", "pc-q35-7.2")

    def install(self, name, disk_format="raw"):
        """Gives the path of its code."""
        images = {}
        for part, source in (
            ("executable", self._real.code),
            ("nvram-template", self._real.variables),
        ):
            path = self.folder / f"{name}-{part}.{disk_format}"
            sh("qemu-img", "convert", "-f", "raw", "-O", disk_format, source, path)
            images[part] = {"filename": str(path), "format": disk_format}
        self._describe(name, {"device": "flash", **images}, [])
        return images["executable"]["filename"]

    def install_stateless_rom(self, name):
        shutil.copy("/usr/share/ovmf/OVMF.fd", self.folder / name)
        mapping = {"device": "memory", "filename": str(self.folder / name)}
        self._describe(name, mapping, ["amd-sev", "amd-sev-es"])

    def _describe(self, name, mapping, features):
        descriptor = {
            "description": name,
            "interface-types": ["uefi"],
            "mapping": mapping,
            "targets": [{"architecture": "x86_64", "machines": ["pc-q35-*"]}],
            "features": features,
            "tags": [],
        }
        (self.descriptors / f"{name}.json").write_text(json.dumps(descriptor))


@pytest.fixture
def packages(folder, virt):
    packages = Packages(folder)
    beside_libvirt = "nsenter", "--mount", f"--target={virt.log_daemon().pid}"
    sh(*beside_libvirt, "mount", "--bind", packages.descriptors, DESCRIPTORS)
    yield packages
    sh(*beside_libvirt, "umount", DESCRIPTORS)


@pytest.fixture
def host(make_host, packages):
    host = make_host(gc_vm_graceful_shutdown_timeout="0")
    return host.seeing(packages.descriptors, at=DESCRIPTORS)


def hardware_of(guest):
    return guest.xml.findtext("os/loader"), guest.xml.find("os/type").get("machine")


def test_a_stateless_rom_is_passed_over_for_firmware_with_variables(host, packages):
    packages.install_stateless_rom("10-sev")
    code = packages.install("20-plain")
    host.start()
    for name, variables in (("plain", []), ("with-variables", [VARIABLE])):
        host.machine(name, image=None, efiVars=variables)
        guest = host.guest(name)
        assert hardware_of(guest)[0] == code
        assert Path(guest.xml.findtext("os/nvram")).is_file()
        host.edit(name, power="Off")


def test_firmware_must_be_installed_and_fit_the_stored_variables(folder, monkeypatch):
    packages = Packages(folder)
    (packages.descriptors / "00-damaged.json").write_text("{")
    Path(packages.install("10-removed")).unlink()
    newer, older = packages.install("20-newer", "qcow2"), packages.install("30-older")
    monkeypatch.setattr("poollet.runtime.host.firmware._DESCRIPTORS", [packages.descriptors])
    nvram = folder / "nvram.fd"
    assert find_firmware("x86_64", "pc-q35-7.2", nvram).code == newer
    shutil.copy(folder / "30-older-nvram-template.raw", nvram)
    assert find_firmware("x86_64", "pc-q35-7.2", nvram).code == older
    nvram.write_bytes(bytes(128 << 10))
    with pytest.raises(Transient, match="fits the variables"):
        find_firmware("x86_64", "pc-q35-7.2", nvram)


def test_after_an_upgrade_old_guests_keep_their_firmware_and_new_ones_get_the_new(
    host, api, virt, packages, uefi_image
):
    old_code = packages.install("20-old")
    host.start(preferred_machine_types="pc-q35-6.2")
    names = {"edited": [], "untouched": [], "with-variables": [VARIABLE]}
    for name, variables in names.items():
        host.machine(name, image=None, efiVars=variables)
        assert hardware_of(host.guest(name)) == (old_code, "pc-q35-6.2")
        host.edit(name, power="Off")
        api.await_state(name, "Shutdown")

    host.stop()
    (packages.descriptors / "20-old.json").unlink()
    has_qcow2 = virt.connection.getLibVersion() >= FIRST_WITH_QCOW2
    new_code = packages.install("10-new", "qcow2" if has_qcow2 else "raw")
    virt.libvirtd().kill()
    host.start(preferred_machine_types="pc-q35")

    host.edit("edited", volumes=[empty_disk("data")])
    for name in names:
        host.edit(name, power="On")
        assert hardware_of(host.guest(name)) == (old_code, "pc-q35-6.2")
        host.edit(name, power="Off")
    host.machine("new-plain", image=None)
    assert hardware_of(host.guest("new-plain"))[0] == new_code
    host.edit("new-plain", power="Off")
    guest = host.boot("new", image=uefi_image, size="small", efiVars=[VARIABLE])
    assert hardware_of(guest)[0] == new_code
    assert guest.run("mount -t efivarfs none /mnt; tail -c3 /mnt/Role-*") == "web"

    # Without its own, a guest waits for it, and gets no other.
    moved = Path(old_code).rename(packages.folder / "removed")
    host.edit("untouched", power="On")
    api.await_condition("untouched", old_code)
    moved.rename(old_code)
    eventually(lambda: hardware_of(host.guest("untouched"))[0] == old_code)


def test_an_agent_that_cannot_see_the_firmware_keeps_what_libvirt_chose(
    make_host, api, virt, packages, folder
):
    """As in a container."""
    (folder / "nothing").mkdir()
    host = make_host(gc_vm_graceful_shutdown_timeout="0").seeing(folder / "nothing", at=DESCRIPTORS)
    is_new = virt.connection.getLibVersion() >= FIRST_WITH_QCOW2
    if is_new:  # an older one can't be told to pass it over
        packages.install_stateless_rom("10-sev")
    old_code = packages.install("30-old", "qcow2" if is_new else "raw")
    host.start().machine("web", image=None)
    assert hardware_of(host.guest("web"))[0] == old_code
    host.edit("web", power="Off")
    api.await_state("web", "Shutdown")

    packages.install("20-new")
    host.edit("web", power="On", volumes=[empty_disk("data")])
    assert hardware_of(host.guest("web"))[0] == old_code
