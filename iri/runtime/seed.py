"""cloud-init's NoCloud seed, for images that know nothing of Ignition."""

import io
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from iri.runtime.record import Device, Record

_BOM = b"\xef\xbb\xbf"
_CLOUD_INIT = re.compile(
    rb"\s*(#cloud-config|#cloud-boothook|#include|#!|## *template: *jinja"
    rb"|content-type: *multipart/|mime-version:)",
    re.IGNORECASE,
)
# cloud-init otherwise configures NICs only at the first boot. User data can overrule this.
_NETWORK_AT_EACH_BOOT = b"#cloud-config\nupdates: {network: {when: [boot-new-instance, boot]}}\n"
_NETWORK_SIZE = 8 << 10  # enough for all slots, so that the seed's size does not follow the NICs


def is_cloud_init(data: bytes) -> bool:
    return bool(_CLOUD_INIT.match(data.removeprefix(_BOM)))


def seed_image(record: Record, nics: Sequence[Device]) -> bytes:
    import pycdlib  # few hosts need it

    # JSON is YAML, and keeps a tenant's text a value.
    meta_data = {"instance-id": record.id, "local-hostname": record.guest_name}
    files = {
        "user-data": _user_data(record.ignition),
        "meta-data": json.dumps(meta_data).encode(),
        "network-config": json.dumps(_network_config(record, nics)).encode().ljust(_NETWORK_SIZE),
    }
    if record.network_at_each_boot:
        files["vendor-data"] = _NETWORK_AT_EACH_BOOT
    iso = pycdlib.PyCdlib()
    iso.new(vol_ident="cidata", joliet=3, rock_ridge="1.09")
    for number, (name, data) in enumerate(files.items()):
        iso.add_fp(io.BytesIO(data), len(data), f"/{number}.;1", name, joliet_path=f"/{name}")
    image = io.BytesIO()
    iso.write_fp(image)
    return image.getvalue()


def update_seed(path: Path, image: bytes) -> None:
    """In place, since a guest that reboots by itself keeps the file that QEMU has open."""
    if not path.exists() or path.stat().st_size != len(image):
        return
    with path.open("r+b") as seed:
        seed.write(image)
        seed.flush()
        os.fsync(seed.fileno())


def _user_data(data: bytes) -> bytes:
    """As an editor on Windows saves it, cloud-init ignores a config and a script can't start."""
    data = data.removeprefix(_BOM).lstrip()
    return data.replace(b"\r\n", b"\n") if re.match(rb"#![^\n]*\r\n", data) else data


def _network_config(record: Record, nics: Sequence[Device]) -> dict[str, object]:
    interfaces = {
        f"nic{device.port}": {
            "match": {"macaddress": record.mac(device)},
            "dhcp4": not device.nic.ips or any("." in ip for ip in device.nic.ips),
            "dhcp6": any(":" in ip for ip in device.nic.ips),
        }
        for device in nics
    }
    return {"version": 2, "ethernets": interfaces}
