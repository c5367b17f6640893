"""Deleted Machines, and Machines that can't be deleted."""

from poollet.api.meta import Object, Part

# Annotations of a Machine.
SKIP_TRASH = "poollet.dev/skip-trash"  # with "true", its deletion is for good
UNDELETES = "poollet.dev/undeletes"  # until it has its VM: the deleted Machine's UID
PROTECTED = "poollet.dev/protected"  # a label; with "true", the API refuses to delete the Machine
# What a pool serves. Without the query `namespace`, it is for all.
TRASH_PATH = "/apis/poollet.dev/trash"


class DeletedMachine(Part, omit_defaults=False):
    """One in a host's trash, or one whose VM has outlived the Machine CRD."""

    namespace: str
    name: str
    id: str
    pool: str
    deleted_at: str = ""  # these two are empty while the VM is still there
    expires_at: str = ""
    size: int = 0  # of its local disks' data
    snapshots: list[str] = []


def is_protected(machine: Object) -> bool:
    return machine.metadata.labels.get(PROTECTED) == "true"
