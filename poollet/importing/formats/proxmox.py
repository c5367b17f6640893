"""A VM's file in /etc/pve/qemu-server, as `qm config` prints it and `vma extract` writes it."""

import re
from pathlib import Path

from poollet.base.errors import Fatal
from poollet.importing.files import Finder
from poollet.importing.source import (
    SourceDisk,
    SourceFile,
    SourceNic,
    SourceVm,
    mac_in,
    number_in,
    uuid_in,
)

_LINE = re.compile(r"([a-z][a-z0-9_-]*)\s*:\s*(.*)", re.IGNORECASE)
_DRIVE = re.compile(r"(ide|sata|scsi|virtio)(\d+)")
_NIC_MODEL = re.compile(r"virtio|e1000.*|rtl8139|vmxnet3|ne2k_.*|pcnet|i825.*")
# They are read, or need nothing.
_KNOWN = (
    "name memory cores sockets vcpus bios efidisk0 tpmstate0 smbios1 scsihw boot bootdisk agent "
    "machine cpu ostype vga arch meta vmgenid digest parent description tags onboot numa balloon "
    "serial0 rng0 tablet hotplug template lock kvm acpi localtime"
)


def read_config(text: str, finder: Finder) -> SourceVm:
    present, *snapshots = re.split(r"(?m)^\s*\[", text)
    settings = _settings_in(present)
    if "vmstate" in settings or settings.get("lock", "").startswith("suspend"):
        raise Fatal("it is hibernated: resume it, and shut it down")
    if "rootfs" in settings:
        raise Fatal("it is a container, and no VM")
    if _is_on(settings.get("onboot")):
        raise Fatal(
            "it would run twice after its host boots: first run `qm set ID --onboot 0` there, "
            "and remove `onboot` from this file if it is a copy"
        )
    cores, sockets = (number_in(settings.get(key, "1"), key) for key in ("cores", "sockets"))
    memory = _options_in(settings.get("memory", "512"), "current")["current"]
    vm = SourceVm(
        name=settings.get("name", ""),
        cpus=number_in(settings.get("vcpus", "0"), "vcpus") or cores * sockets,
        memory=number_in(memory, "memory") << 20,
        architecture=settings.get("arch", "x86_64"),
        smbios_uuid=uuid_in(_options_in(settings.get("smbios1", "")).get("uuid", "")),
        is_uefi=settings.get("bios") == "ovmf",
        has_tpm="tpmstate0" in settings,
        has_screen=not settings.get("vga", "").startswith(("none", "serial")),
        has_guest_agent=_is_on(_options_in(settings.get("agent", ""), "enabled").get("enabled")),
    )
    if vm.is_uefi and "efidisk0" in settings:
        vm.variables = _file_of("efidisk0", settings, finder)
        vm.secure_boot = _is_on(_options_in(settings["efidisk0"]).get("pre-enrolled-keys"))
    if vm.has_tpm and _options_in(settings["tpmstate0"]).get("version") == "v2.0":
        vm.tpm_state = _file_of("tpmstate0", settings, finder)
    elif vm.has_tpm:
        vm.losses.append("the state of its TPM 1.2: it gets a new 2.0")
    for key in sorted(settings, key=lambda each: (each.rstrip("0123456789"), len(each), each)):
        if drive := _DRIVE.fullmatch(key):
            _read_drive(key, drive[1], settings, vm, finder)
        elif re.fullmatch(r"net\d+", key):
            _read_nic(key, settings[key], vm)
        elif key not in _KNOWN.split():
            vm.losses.append(f"its setting {key}")
    _name_losses(settings, [each.partition("]")[0] for each in snapshots], vm)
    return vm


def _settings_in(text: str) -> dict[str, str]:
    settings = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), start=1):
        if setting := _LINE.fullmatch(line):
            settings[setting[1].lower()] = setting[2]
        elif line and not line.startswith("#"):
            raise Fatal(f"line {number} is no KEY: VALUE of a Proxmox config, nor is the file XML")
    if not settings:
        raise Fatal("it is empty")
    return settings


def _options_in(text: str, first: str = "") -> dict[str, str]:
    """`first` is the name of the one that may stand without it."""
    pairs = (each.strip().partition("=") for each in text.split(","))
    return {first: ""} | {
        (key if equals else first): value if equals else key for key, equals, value in pairs if key
    }


def _is_on(text: str | None) -> bool:
    return (text or "").lower() in ("1", "on", "yes", "true")


def _file_of(key: str, settings: dict[str, str], finder: Finder) -> SourceFile | None:
    options = _options_in(settings[key], "file")
    volume = options.get("volume") or options["file"]
    name = re.split("[:/]", volume)[-1]
    path = Path(volume) if volume.startswith("/") else finder.in_proxmox(volume)
    extracted = f"disk-drive-{key}{'-backup' if key == 'tpmstate0' else ''}.raw"
    copies = (name, f"{name}.raw", f"{name}.qcow2", f"{name}.img", extracted)
    is_disk = bool(_DRIVE.fullmatch(key))
    return finder.find(key, path, options.get("format", ""), *copies, is_disk=is_disk)


def _read_drive(key: str, bus: str, settings: dict[str, str], vm: SourceVm, finder: Finder) -> None:
    options = _options_in(settings[key], "file")
    if re.search(r"cloudinit(\.\w+)?$", options["file"]):
        vm.losses.append(
            "its cloud-init drive, so a guest with a fixed address must hold it itself"
        )
        return
    if options.get("media") == "cdrom":
        if options["file"] != "none":
            vm.losses.append(f"the disc in drive {key}")
        return
    if not (file := _file_of(key, settings, finder)):
        return
    controller = settings.get("scsihw", "lsi")
    if bus == "scsi" and not controller.startswith("virtio"):
        bus = controller
    listed = _options_in(settings.get("boot", "")).get("order", settings.get("bootdisk", ""))
    order = [each.strip() for each in listed.split(";")]
    place = order.index(key) + 1 if key in order else 0
    size = re.fullmatch(r"([0-9]{1,19})([KMGT]?)", options.get("size", ""))
    least = int(size[1]) << 10 * " KMGT".index(size[2] or " ") if size else 0
    vm.add_disk(SourceDisk(label=key, file=file, bus=bus, boot_order=place, size=least))
    for option in options:
        if re.fullmatch(r"serial|wwn|ro|(mbps|iops|bps).*", option):
            vm.losses.append(f"the {option} of disk {key}")


def _read_nic(key: str, text: str, vm: SourceVm) -> None:
    options = _options_in(text, "model")
    model = options["model"] or next(filter(_NIC_MODEL.fullmatch, options), "")
    nic = SourceNic(
        mac=mac_in(options.get("macaddr") or (options.get(model, "") if model else "")),
        network=options.get("bridge", "default"),
        is_virtio=model == "virtio",
        is_bridge="bridge" in options,
        vlan=options.get("tag", ""),
    )
    vm.add_nic(nic, model)
    vm.losses += [f"the {each} of {key}" for each in ("trunks", "rate", "mtu") if each in options]
    vm.losses += [f"the {x} of {key}" for x in ("firewall", "link_down") if _is_on(options.get(x))]


def _name_losses(settings: dict[str, str], sections: list[str], vm: SourceVm) -> None:
    if not re.search("q35|virt", settings.get("machine", "")):
        vm.losses.append("the chipset i440fx: it gets q35")
    if (model := _options_in(settings.get("cpu", "kvm64"), "cputype")["cputype"]) != "host":
        vm.losses.append(f"the CPU model {model}: it gets the host's")
    if _is_on(settings.get("localtime", str(settings.get("ostype", "").startswith("w")))):
        vm.losses.append("its clock in local time: it is in UTC")
    if settings.get("ostype", "").startswith("w"):
        vm.losses.append("its Hyper-V enlightenments")
    if _options_in(settings.get("smbios1", "")).keys() - {"", "uuid", "base64"}:
        vm.losses.append("its SMBIOS strings, but for the UUID")
    if "PENDING" in sections:
        vm.losses.append("its pending changes")
    if snapshots := [each for each in sections if each != "PENDING" and ":" not in each]:
        vm.losses.append(f"its snapshots {', '.join(snapshots)}: it has its present state")
