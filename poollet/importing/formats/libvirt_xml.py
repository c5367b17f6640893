"""A domain, as `virsh dumpxml` and `virt-v2v -o local` write it."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from poollet.base.errors import Fatal
from poollet.importing.files import Finder
from poollet.importing.source import (
    SourceDisk,
    SourceNic,
    SourceVm,
    mac_in,
    number_in,
    uuid_in,
)

_SAVED_STATES = Path("/var/lib/libvirt/qemu/save")
_STARTED_AT_BOOT = Path("/etc/libvirt/qemu/autostart")
# We have our own of these, or they need nothing.
_REPLACED_DEVICES = (
    "emulator controller disk interface tpm serial console channel input graphics video memballoon "
    "rng audio"
)
_REPLACED_SETTINGS = (
    "name uuid title description metadata memory currentMemory vcpu os features cpu clock devices "
    "on_poweroff on_reboot on_crash pm resource seclabel iothreads"
)
_WORDS = {"commandline": "QEMU's own arguments", "sysinfo": "its SMBIOS strings, but for the UUID"}


def read_domain(domain: Element, finder: Finder, tpm_dir: Path) -> SourceVm:
    name = domain.findtext("name", "").strip()
    if domain.findtext("os/type", "").strip() != "hvm":
        raise Fatal("it is no full VM: its <os> has no <type>hvm</type>")
    if domain.find("os/kernel") is not None:
        raise Fatal("it boots a kernel of its host's: use `poollet image import --kernel`")
    if "/" not in name and (_SAVED_STATES / f"{name}.save").exists():
        raise Fatal("it is suspended to disk: start it, and shut it down")
    if "/" not in name and (_STARTED_AT_BOOT / f"{name}.xml").exists():
        raise Fatal(f"it would run twice after a boot: first run virsh autostart --disable {name}")
    vcpu = domain.find("vcpu")
    vm = SourceVm(
        name=name,
        cpus=1 if vcpu is None else number_in(vcpu.get("current", vcpu.text), "<vcpu>"),
        memory=_memory(domain),
        architecture=_attribute(domain, "os/type", "arch") or "x86_64",
        smbios_uuid=uuid_in(domain.findtext("hwuuid") or domain.findtext("uuid", "")),
        has_screen=domain.find("devices/graphics") is not None,
        has_guest_agent=domain.find(".//channel/target[@name='org.qemu.guest_agent.0']")
        is not None,
    )
    _read_firmware(domain, vm, finder)
    _read_tpm(domain, vm, finder, tpm_dir)
    for disk in domain.iterfind("devices/disk"):
        _read_disk(domain, disk, vm, finder)
    for nic in domain.iterfind("devices/interface"):
        _read_nic(nic, vm)
    _name_losses(domain, vm)
    return vm


def _attribute(parent: Element, path: str, name: str) -> str:
    return next((each.get(name, "") for each in parent.iterfind(path)), "")


def _memory(domain: Element) -> int:
    unit = _attribute(domain, "memory", "unit") or "KiB"
    if not (parts := re.fullmatch(r"b(?:ytes?)?|([kmgt])(ib|b)?", unit.lower())):
        raise Fatal(f"its <memory> has the unit {unit[:20]!r}, which libvirt does not know")
    base = 1000 if parts[2] == "b" else 1024
    factor: int = base ** " kmgt".index(parts[1] or " ")
    return number_in(domain.findtext("memory"), "<memory>") * factor


def _read_firmware(domain: Element, vm: SourceVm, finder: Finder) -> None:
    loader = domain.findtext("os/loader", "")
    vm.is_uefi = (
        _attribute(domain, "os", "firmware") == "efi"
        or _attribute(domain, "os/loader", "type") == "pflash"
        or bool(re.search("ovmf|efi", loader, re.IGNORECASE))
    )
    enrolled = domain.find("os/firmware/feature[@name='enrolled-keys'][@enabled='yes']")
    vm.secure_boot = enrolled is not None
    path = domain.findtext("os/nvram", "").strip() or _attribute(domain, "os/nvram/source", "file")
    if vm.is_uefi and path:
        kind = _attribute(domain, "os/nvram", "format") or "raw"
        vm.variables = finder.find("nvram", Path(path), kind)
    elif vm.is_uefi:
        vm.losses.append("its UEFI variables, as it names no file of them")


def _read_tpm(domain: Element, vm: SourceVm, finder: Finder, tpm_dir: Path) -> None:
    for backend in domain.iterfind("devices/tpm/backend"):
        vm.has_tpm = True
        is_plain = backend.get("type") == "emulator" and backend.find("encryption") is None
        if not is_plain or backend.get("version", "2.0") != "2.0":
            vm.losses.append("its TPM's state: only that of an emulated, unencrypted 2.0 can come")
            continue
        path = tpm_dir / uuid_in(domain.findtext("uuid", "")) / "tpm2/tpm2-00.permall"
        if named := _attribute(backend, "source", "path"):
            is_file = _attribute(backend, "source", "type") == "file"
            path = Path(named) if is_file else Path(named, path.name)
        vm.tpm_state = finder.find("tpm", path, "raw")


def _read_disk(domain: Element, disk: Element, vm: SourceVm, finder: Finder) -> None:
    label = _attribute(disk, "target", "dev")
    path = _attribute(disk, "source", "file") or _attribute(disk, "source", "dev")
    if disk.get("device", "disk") in ("cdrom", "floppy"):
        if disk.find("source") is not None:
            vm.losses.append(f"the disc in drive {label}")
        return
    if disk.find(".//encryption") is not None and not finder.is_given(label):
        raise Fatal(
            f"disk {label} is encrypted by QEMU: decrypt it by `qemu-img convert`, "
            f"and give --disk {label}=FILE"
        )
    kind = _attribute(disk, "driver", "type") or "raw"
    if not (file := finder.find(label, Path(path) if path else None, kind, is_disk=True)):
        return
    bus = _attribute(disk, "target", "bus") or {"vd": "virtio", "hd": "ide"}.get(label[:2], "scsi")
    if bus == "scsi":
        index = _attribute(disk, "address", "controller") or "0"
        controllers = domain.iterfind("devices/controller[@type='scsi']")
        model = next((c.get("model") for c in controllers if c.get("index", "0") == index), None)
        bus = "scsi" if (model or "").startswith("virtio") else model or "lsilogic"
    order = number_in(_attribute(disk, "boot", "order") or "0", "boot order")
    vm.add_disk(SourceDisk(label=label, file=file, bus=bus, boot_order=order))
    for setting in ("serial", "wwn", "iotune", "readonly", "shareable", "blockio"):
        if disk.find(setting) is not None:
            vm.losses.append(f"the <{setting}> of disk {label}")


def _read_nic(nic: Element, vm: SourceVm) -> None:
    kind = nic.get("type", "")
    attribute = {"bridge": "bridge", "network": "network", "direct": "dev"}.get(kind, "")
    network = _attribute(nic, "source", attribute) or ("default" if kind == "user" else kind)
    model = _attribute(nic, "model", "type") or "rtl8139"
    model = "virtio" if model.startswith("virtio") else model
    tags = [each.get("id", "") for each in nic.iterfind("vlan/tag")]
    found = SourceNic(
        mac=mac_in(_attribute(nic, "mac", "address")),
        network=network,
        is_virtio=model == "virtio",
        is_bridge=network != "default",
        vlan=tags[0] if len(tags) == 1 else "",
    )
    if len(tags) > 1:
        vm.losses.append(f"the VLAN trunk of NIC {len(vm.nics) + 1}")
    for setting in ("filterref", "bandwidth", "virtualport", "link", "boot"):
        if nic.find(setting) is not None:
            vm.losses.append(f"the <{setting}> of NIC {len(vm.nics) + 1}")
    vm.add_nic(found, model)


def _name_losses(domain: Element, vm: SourceVm) -> None:
    machine = _attribute(domain, "os/type", "machine") or "pc"
    if not re.search("q35|virt", machine):
        vm.losses.append(f"the chipset {machine}: it gets q35")
    if model := domain.findtext("cpu/model"):
        vm.losses.append(f"the CPU model {model}: it gets the host's")
    if _attribute(domain, "clock", "offset") not in ("", "utc"):
        vm.losses.append("its clock in local time: it is in UTC")
    if domain.find("features/hyperv") is not None:
        vm.losses.append("its Hyper-V enlightenments")
    settings = (each.tag.rpartition("}")[2] for each in domain)
    unknown = [each for each in settings if each not in _REPLACED_SETTINGS.split()]
    devices = (each.tag for each in domain.iterfind("devices/*"))
    unknown += [each for each in devices if each not in _REPLACED_DEVICES.split()]
    vm.losses += [_WORDS.get(each, f"its <{each}>") for each in dict.fromkeys(unknown)]
