"""cloud-init's NoCloud seed, for images that know nothing of Ignition."""

import io
import json
import re

from iri.runtime.record import Record

_BOM = b"\xef\xbb\xbf"
_CLOUD_INIT = re.compile(
    rb"\s*(#cloud-config|#cloud-boothook|#include|#!|## *template: *jinja"
    rb"|content-type: *multipart/|mime-version:)",
    re.IGNORECASE,
)


def is_cloud_init(data: bytes) -> bool:
    return bool(_CLOUD_INIT.match(data.removeprefix(_BOM)))


def seed_image(record: Record) -> bytes:
    import pycdlib  # few hosts need it

    # JSON is YAML, and keeps a tenant's text a value.
    meta_data = {"instance-id": record.id, "local-hostname": record.guest_name}
    files = {
        "user-data": _user_data(record.ignition),
        "meta-data": json.dumps(meta_data).encode(),
        "network-config": json.dumps(_network_config(record)).encode(),
    }
    iso = pycdlib.PyCdlib()
    iso.new(vol_ident="cidata", joliet=3, rock_ridge="1.09")
    for number, (name, data) in enumerate(files.items()):
        iso.add_fp(io.BytesIO(data), len(data), f"/{number}.;1", name, joliet_path=f"/{name}")
    image = io.BytesIO()
    iso.write_fp(image)
    return image.getvalue()


def _user_data(data: bytes) -> bytes:
    """As an editor on Windows saves it, cloud-init ignores a config and a script can't start."""
    data = data.removeprefix(_BOM).lstrip()
    return data.replace(b"\r\n", b"\n") if re.match(rb"#![^\n]*\r\n", data) else data


def _network_config(record: Record) -> dict[str, object]:
    interfaces = {
        f"nic{device.port}": {
            "match": {"macaddress": record.mac(device)},
            "dhcp4": not device.nic.ips or any("." in ip for ip in device.nic.ips),
            "dhcp6": any(":" in ip for ip in device.nic.ips),
        }
        for device in record.wanted
        if device.kind == "nic"
    }
    return {"version": 2, "ethernets": interfaces}
