"""cloud-init's NoCloud seed, for images that know nothing of Ignition.

Format 1 is a virtio disk. Format 2 is a CD-ROM, which takes no name from a data disk. It also
comes for all that cloud-init can read, and has NICs configured at each boot. With format 3, a
guest asks DHCP by its MAC, and not by a machine ID that it may share with a clone. Format 4 also
serves Talos and cloudbase-init, and keeps their data from Ignition, which would stop at it.
With format 5, a guest uses hot-plugged CPUs and memory.
"""

import codecs
import contextlib
import email
import io
import json
import re
import zlib
from collections.abc import Sequence
from typing import cast

from iri.first_boot import is_talos_config
from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.model.device import Device
from poollet.runtime.model.lan import lan_of
from poollet.runtime.model.record import Record

SEED_FORMAT = 5
_START = (
    rb"\s*(#cloud-config|#cloud-boothook|#include|#!|## *template: *jinja"
    rb"|content-type: *multipart/|mime-version:)"
)
_CLOUD_INIT = {
    1: re.compile(_START, re.IGNORECASE),
    2: re.compile(
        _START + rb"|\s*(#part-handler|content-type: *text/)|(?!\s*{)(?s:.*)\nmime-version:",
        re.IGNORECASE,
    ),
}
_LISTED_KEYS = re.compile(rb"(?m)^ssh_authorized_keys: *\n((?: *- .*\n?)+)")
_KEY = re.compile(rb"(?m)^ *- ['\"]?((?:ssh|ecdsa|sk)-[-@.\w]+ AAAA[\w+/=]+)")
_GZIP = b"\x1f\x8b"
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_HEAD = 4096  # as far as cloud-init looks
# cloud-init otherwise configures NICs only at the first boot. User data can overrule this.
_NETWORK_AT_EACH_BOOT = b"#cloud-config\nupdates: {network: {when: [boot-new-instance, boot]}}\n"
# Debian leaves them offline. The rule is in /run, so the guest's disk stays as it is.
_USE_WHAT_IS_ADDED = b"""\
bootcmd:
- |
  mkdir -p /run/udev/rules.d
  cat >/run/udev/rules.d/80-poollet-growth.rules <<END
  SUBSYSTEM=="cpu", ACTION=="add", TEST=="online", ATTR{online}=="0", ATTR{online}="1"
  SUBSYSTEM=="memory", ACTION=="add", TEST=="state", ATTR{state}=="offline", ATTR{state}="online"
  END
"""
_NETWORK_SIZE = 12 << 10  # enough for all slots, so that the seed's size does not follow the NICs


def has_seed(record: Record) -> bool:
    """Whether its first-boot data is read from a seed."""
    head = record.ignition.removeprefix(codecs.BOM_UTF8)
    if record.seed_format > 1:
        head = _user_data(record.ignition)
        if head.startswith(_GZIP):
            with contextlib.suppress(zlib.error):
                head = zlib.decompressobj(wbits=31).decompress(head, _HEAD)
        if record.seed_format > 3 and is_talos_config(head):
            return True
        head = head[:_HEAD]
    return bool(_CLOUD_INIT[min(record.seed_format, 2)].match(head))


def fw_cfg_name(record: Record) -> str:
    is_ignitions = record.seed_format < 4 or not has_seed(record)
    return "opt/com.coreos/config" if is_ignitions else "opt/dev.poollet/user-data"


def seed_image(record: Record, nics: Sequence[Device]) -> bytes:
    import pycdlib  # few hosts need it

    # JSON is YAML, and keeps a tenant's text a value.
    meta_data: dict[str, object] = {"instance-id": record.id, "local-hostname": record.guest_name}
    if record.seed_format > 3 and (keys := _public_keys(_user_data(record.ignition))):
        # cloudbase-init reads this form, and cloud-init skips it.
        meta_data["public-keys"] = {str(n): {"openssh-key": key} for n, key in enumerate(keys)}
    files = {
        "user-data": _user_data(record.ignition),
        "meta-data": json.dumps(meta_data).encode(),
        "network-config": json.dumps(_network_config(record, nics)).encode().ljust(_NETWORK_SIZE),
    }
    if record.seed_format > 1:
        files["vendor-data"] = _NETWORK_AT_EACH_BOOT
    if record.seed_format > 4:
        files["vendor-data"] += _USE_WHAT_IS_ADDED
    iso = pycdlib.PyCdlib()
    iso.new(vol_ident="cidata", joliet=3, rock_ridge="1.09")
    for number, (name, data) in enumerate(files.items()):
        iso.add_fp(io.BytesIO(data), len(data), f"/{number}.;1", name, joliet_path=f"/{name}")
    image = io.BytesIO()
    iso.write_fp(image)
    return image.getvalue()


def _user_data(data: bytes) -> bytes:
    """As an editor on Windows saves it, cloud-init ignores a config and a script can't start."""
    if data.startswith(_UTF_16):
        data = data.decode("utf-16", errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8).lstrip()
    return re.sub(rb"\r\n?", b"\n", data) if re.match(rb"#![^\n]*\r", data) else data


def _public_keys(user_data: bytes) -> list[str]:
    """Those for the usual account. One with options is left out, since it would lose them."""
    texts = [user_data]
    with contextlib.suppress(RecursionError):
        parts = email.message_from_bytes(user_data).walk()
        configs = (each for each in parts if each.get_content_subtype() == "cloud-config")
        texts = [cast(bytes, each.get_payload(decode=True)) or b"" for each in configs] or texts
    lists = (each for text in texts for each in _LISTED_KEYS.findall(text))
    return [key.decode() for each in lists for key in _KEY.findall(each)]


def _network_config(record: Record, nics: Sequence[Device]) -> dict[str, object]:
    interfaces = {}
    for place, device in enumerate(nics, start=1):
        settings: dict[str, object] = {
            "match": {"macaddress": record.mac(device)},
            "dhcp4": not device.nic.ips or any("." in ip for ip in device.nic.ips),
            "dhcp6": any(":" in ip for ip in device.nic.ips),
        }
        if record.seed_format > 2:
            settings["dhcp-identifier"] = "mac"
        if device.plugin == "lan" and device.nic.ips:
            settings |= _static_settings(device.nic, is_first=place == 1)
        elif place > 1:  # so that the first NIC's default route wins
            metric = {"route-metric": 1024 + place}
            settings |= {"dhcp4-overrides": metric, "dhcp6-overrides": metric}
        interfaces[f"nic{device.port}"] = settings
    return {"version": 2, "ethernets": interfaces}


def _static_settings(nic: iri.NetworkInterface, *, is_first: bool) -> dict[str, object]:
    """No DHCP server of ours is on a LAN, so only the seed can tell a guest its address."""
    lan = lan_of(nic)
    settings: dict[str, object] = {
        "dhcp4": False,
        "dhcp6": False,
        "addresses": [str(address) for address in lan.addresses],
    }
    if is_first and lan.gateways:
        everywhere = {4: "0.0.0.0/0", 6: "::/0"}
        settings["routes"] = [{"to": everywhere[ip.version], "via": str(ip)} for ip in lan.gateways]
    if lan.name_servers:
        settings["nameservers"] = {"addresses": [str(ip) for ip in lan.name_servers]}
    return settings
