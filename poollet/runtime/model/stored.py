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
    confirmed_in,
    is_orphaned,
)
from poollet.runtime.model.record import Record

Document = dict[str, Any]


def decode(stored: bytes | str) -> Record:
    """Raises `msgspec.DecodeError` for what is no record."""
    document = msgspec.json.decode(stored, type=Document)
    if "ownership" not in document:
        document["ownership"] = _ownership_in_older(document)
    return msgspec.convert(document, Record)


def encode(record: Record, replacing: bytes | None = None) -> bytes:
    """Fields of the record it is `replacing` that this release does not know are kept."""
    document = msgspec.to_builtins(record)
    # A release that has no `ownership` goes by these two.
    document["orphan"] = is_orphaned(record.ownership)
    document["vouched_in_boot"] = confirmed_in(record.ownership)
    if replacing:
        document = _with_unknown_fields(document, msgspec.json.decode(replacing))
    return msgspec.json.encode(document, order="sorted")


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
        unconfirmed_plugs=(),
        ownership=Unconfirmed(),
        holds_room=True,
        must_stop=False,
        move=record.move.as_carried() if record.move else None,
        arrived_by="",
        snapshots={},  # each has a file of its own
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


def _with_unknown_fields(new: Document, old: Document) -> Document:
    """We write every field that we know, so any other in `old` is a later release's."""
    merged = old | new

    for name in ("hardware", "next_hardware", "probe", "move", "restore", "restored"):
        merged[name] = _part_with_unknown_fields(new[name], old.get(name))
    merged["snapshots"] = {
        key: _part_with_unknown_fields(snapshot, old.get("snapshots", {}).get(key))
        for key, snapshot in new["snapshots"].items()
    }

    if old.get("ownership", {}).get("state") == new["ownership"]["state"]:
        merged["ownership"] = old["ownership"] | new["ownership"]

    for name, identity in (("devices", ("kind", "name", "port")), ("efi_vars", ("name", "uuid"))):
        merged[name] = _items_with_unknown_fields(new[name], old.get(name, []), identity)
    return merged


def _part_with_unknown_fields(new: object, old: object) -> object:
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new
    return old | {name: _part_with_unknown_fields(new[name], old.get(name)) for name in new}


def _items_with_unknown_fields(
    new: list[Document], old: list[Document], identity: tuple[str, ...]
) -> list[Document]:
    def identify(item: Document) -> tuple[object, ...]:
        return tuple(item[field] for field in identity)

    earlier = {identify(item): item for item in old}
    return [earlier.get(identify(item), {}) | item for item in new]
