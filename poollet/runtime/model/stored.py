"""A record as JSON, for the database and for its domain's metadata."""

from typing import Any

import msgspec
from msgspec.structs import replace

from poollet.runtime.model.device import Device, serialized
from poollet.runtime.model.ownership import (
    Confirmed,
    Orphaned,
    Ownership,
    Unconfirmed,
)
from poollet.runtime.model.record import Record

SCHEMA = 3  # it rises with each new field, since an earlier release would drop that
Document = dict[str, Any]


def decode(stored: bytes | str) -> Record:
    """Raises `msgspec.DecodeError` for what is no record."""
    document = msgspec.json.decode(stored, type=Document)
    if "ownership" not in document:
        document["ownership"] = _ownership_in_older(document)
    return msgspec.convert(document, Record)


def encode(record: Record) -> bytes:
    return msgspec.json.encode(record, order="sorted")


def without_secrets(record: Record) -> Record:
    """What a domain carries, from which a lost database is rebuilt.

    What changes often is left out too, since each change means a new definition.
    """
    return replace(
        record,
        devices=tuple(_without_keys(device) for device in record.devices),
        ignition=b"",
        efi_vars=tuple(replace(variable, value="") for variable in record.efi_vars),
        annotations={},
        generation=1,
        power_on=False,
        unconfirmed_hot_plugs=(),
        ownership=Unconfirmed(),
        holds_capacity=True,
        must_stop=False,
        migration=record.migration.as_carried() if record.migration else None,
        arrived_by="",
        snapshots={},  # each has a file of its own
        restore=replace(record.restore, undo=None) if record.restore else None,
        must_thaw=False,
        must_resume=False,
        trashed_devices=None,
    )


def _without_keys(device: Device) -> Device:
    if not device.is_remote:
        return device
    volume = device.volume
    for keys in (volume.connection.secret_data, volume.connection.encryption_data):
        keys.update(dict.fromkeys(keys, b""))
    return replace(device, message=serialized(volume))


def _ownership_in_older(document: Document) -> Ownership:
    if document.get("orphan"):
        return Orphaned()
    if boot_id := document.get("vouched_in_boot"):
        return Confirmed(boot_id)
    return Unconfirmed()
