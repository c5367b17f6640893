"""What `poollet import` puts on the host for a new VM. Every call blocks.

It has the files of a snapshot, in a draft that goes when its command ends. Only root can make one,
so it alone may choose a guest's MACs.
"""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from iri.keys import machine_name
from iri.service import Refused
from poollet.base.files import UNFINISHED, draft_dir, sync, write_file

_FACTS = "import.json"


class Identity(msgspec.Struct, frozen=True):
    """What a guest keeps from an earlier life."""

    macs: dict[str, str] = {}  # by NIC
    smbios_uuid: str = ""


class _Facts(msgspec.Struct):
    machine: str  # NAMESPACE/NAME of the only one that may have it
    identity: Identity


def imports_dir(state_dir: Path) -> Path:
    """Under `machines`, which may be a file system of its own."""
    return state_dir / "machines" / ".imports"


def describe(folder: Path, machine: str, identity: Identity) -> None:
    write_file(folder / _FACTS, msgspec.json.encode(_Facts(machine, identity)))


def identity_of(state_dir: Path, import_id: str, labels: Mapping[str, str]) -> Identity:
    facts = msgspec.json.decode((_find(state_dir, import_id) / _FACTS).read_bytes(), type=_Facts)
    if facts.machine != machine_name(labels):
        raise Refused("that import is for another Machine")
    return facts.identity


def take(state_dir: Path, import_id: str, into: Path) -> None:
    folder = _find(state_dir, import_id)
    (folder / _FACTS).unlink()
    for each in folder.iterdir():
        each.rename(into / each.name)
    sync(folder)


def sweep_imports(state_dir: Path) -> None:
    """Removes what a command that was killed has left."""
    if imports_dir(state_dir).exists():
        with draft_dir(imports_dir(state_dir)):
            pass


def _find(state_dir: Path, import_id: str) -> Path:
    for facts in imports_dir(state_dir).glob(f"{UNFINISHED}*/{import_id}/{_FACTS}"):
        return facts.parent
    raise Refused("this host does not have that import: run `poollet import` again")
