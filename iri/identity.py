"""What makes a device the same device. Anything else about it may change in place."""

import hashlib
import json
import re

from iri.keys import NETWORK_LABELS, NETWORK_NAME, NETWORK_UID, PREFIX
from iri.v1alpha1 import machine_pb2 as iri

Message = iri.Volume | iri.NetworkInterface

NUMBERED = "poollet://vni/"  # a Network's provider ID, before its number
LAST_NETWORK_NUMBER = (1 << 24) - 1


def is_same_device(old: Message, new: Message) -> bool:
    if isinstance(old, iri.Volume) and isinstance(new, iri.Volume):
        return _disk(old) == _disk(new)
    if isinstance(old, iri.NetworkInterface) and isinstance(new, iri.NetworkInterface):
        if old.network_id and new.network_id:
            same_network = old.network_id == new.network_id
        else:  # by name: a Network may get its provider ID, or be made anew, while it is in use
            same_network = _network_label(old, NETWORK_NAME) == _network_label(new, NETWORK_NAME)
        return same_network and sorted(old.ips) == sorted(new.ips)
    return False


def _disk(volume: iri.Volume) -> tuple[str, ...]:
    return volume.device, volume.local_disk.image.image, *remote_disk(volume)


def remote_disk(volume: iri.Volume) -> tuple[str, ...]:
    """With Ceph's image, as nothing makes two Volumes' handles differ."""
    remote = volume.connection
    return remote.driver, remote.handle, remote.attributes.get("image", "")


def network_uid(nic: iri.NetworkInterface) -> str:
    return _network_label(nic, NETWORK_UID)


def nic_uid(nic: iri.NetworkInterface) -> str:
    return raw_label(nic.attributes.get("rawNICLabels"), f"{PREFIX}nic-uid")


def as_host_name(machine_name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", machine_name)[:63].strip("-")


def bridge_of(network: str) -> str:
    """By a Network's UID. It is the same on every host, and fits an interface's name."""
    return "plt" + hashlib.sha256(network.encode()).hexdigest()[:12]


def first_network_number(uid: str) -> int:
    """The controller gives a Network this number, unless another has it."""
    return int.from_bytes(hashlib.sha256(uid.encode()).digest()) % LAST_NETWORK_NUMBER + 1


def network_number(nic: iri.NetworkInterface) -> int:
    given = re.fullmatch(rf"{NUMBERED}([1-9][0-9]{{0,7}})", nic.network_id)
    if given and int(given[1]) <= LAST_NETWORK_NUMBER:
        return int(given[1])
    return first_network_number(network_uid(nic) or nic.network_id)


def _network_label(nic: iri.NetworkInterface, key: str) -> str:
    return raw_label(nic.attributes.get(NETWORK_LABELS), key)


def raw_label(raw_labels: str | None, key: str) -> str:
    """One label from an attribute that holds labels as JSON."""
    try:
        return str(json.loads(raw_labels or "")[key])
    except (ValueError, KeyError, TypeError, RecursionError):
        return ""
