"""What a host tells the controller of its tenants: on its Lease, which they can't read."""

import contextlib

import msgspec

from poollet.api.core import Lease
from poollet.api.meta import Part

HOST_REPORT = "poollet.dev/host-report"  # an annotation


class HostReport(Part):
    """What a host has, whatever the API says."""

    addresses: dict[str, list[str]] = {}  # by namespace, those of its VMs
    trash: dict[str, int] = {}  # by namespace, in bytes
    kept: dict[str, int] = {}  # the same, for a tenant's own images and its detached disks
    vms: dict[str, str] = {}  # by a VM's ID, the UID of its Machine

    def __str__(self) -> str:
        return msgspec.json.encode(self, order="sorted").decode()


def report_in(lease: Lease | None) -> HostReport:
    with contextlib.suppress(msgspec.DecodeError):
        if lease and (text := lease.metadata.annotations.get(HOST_REPORT)):
            return msgspec.json.decode(text, type=HostReport)
    return HostReport()
