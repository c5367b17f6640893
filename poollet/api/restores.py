"""A Machine's request to be restored. Pure.

It has a time, and only a later one counts. So a Machine from a backup of etcd restores nothing.
"""

import msgspec

from poollet.api.compute import Machine
from poollet.api.meta import Part

# Annotations of a Machine.
RESTORE = "poollet.dev/restore"  # the request, as JSON
RESTORED = "poollet.dev/restored"  # the agent copies the request here once it has ended
RESTORE_PROBLEM = "poollet.dev/restore-problem"  # why that one has changed nothing

MALFORMED = (
    f'{RESTORE} must be like {{"at": "2027-01-31T12:00:00Z", "snapshot": "NAME"}}, '
    'or have "target" and "backup" in the place of "snapshot"'
)


class RestoreRequest(Part, forbid_unknown_fields=True):
    at: str
    snapshot: str = ""  # a MachineSnapshot's name
    target: str = ""  # a BackupTarget's name
    backup: str = ""  # the ID of a backup there

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def open_restore(machine: Machine) -> str:
    """The request's text, unless the Machine says that it has ended."""
    annotations = machine.metadata.annotations
    request = annotations.get(RESTORE, "")
    return "" if request == annotations.get(RESTORED) else request


def parse_request(text: str) -> RestoreRequest | None:
    try:
        request = msgspec.json.decode(text, type=RestoreRequest)
    except msgspec.DecodeError:
        return None
    is_of_snapshot = request.snapshot and not (request.target or request.backup)
    is_of_backup = request.target and request.backup and not request.snapshot
    return request if is_of_snapshot or is_of_backup else None
