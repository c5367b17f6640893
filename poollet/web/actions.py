"""What each button does: the command that it runs, its form, and the right that it takes. Pure."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from poollet.api.compute import Machine, MachinePool
from poollet.api.failover import PoolDrill
from poollet.api.images import MachineImage
from poollet.api.meta import Object
from poollet.api.operations.drains import PoolDrain
from poollet.api.operations.migrations import MachineMigration
from poollet.api.operations.restores import MachineRestore
from poollet.api.snapshots import MachineSnapshot, SnapshotSchedule
from poollet.base.errors import Fatal

_LONGEST_TEXT = 64 << 10
_LONGEST_FILE = 1 << 20


class Field(Struct, frozen=True, omit_defaults=True):
    """One argument of a command. Without a label, the button itself gives it."""

    name: str
    label: str = ""
    flag: str = ""  # empty for a positional one
    # The text of a "file" reaches the command in a file, and "words" are several arguments.
    kind: Literal["text", "switch", "file", "words", "image"] = "text"
    hint: str = ""
    choices: str = ""  # the list in `Choices` that has suggestions
    required: bool = False


class Right(NamedTuple):
    """What a user must be allowed, for a button to show."""

    verb: str
    kind: type[Object]
    subresource: str = ""


class Action(Struct, frozen=True):
    """A button."""

    label: str
    command: str
    fields: Sequence[Field]


class Invocation(NamedTuple):
    """A command's arguments, and the files that they name."""

    arguments: list[str]
    files: dict[str, str]


def _option(name: str, label: str, hint: str = "", choices: str = "") -> Field:
    return Field(name, label, f"--{name}", hint=hint, choices=choices)


def _switch(name: str, label: str) -> Field:
    return Field(name, label, f"--{name}", "switch")


def _given(name: str, flag: str = "") -> Field:
    return Field(name, flag=flag, required=not flag)


_MACHINE = _given("machine")
_MACHINES = Field("machine", kind="words", required=True)
_POOL = _given("pool")
_FROM = _given("from", "--from")
_NAMESPACE = _option("namespace", "Namespace", "Your usual one", "namespaces")
_IN_CEPH = _option("volume-class", "Volume class", "Empty for a disk on its host", "volumeClasses")
_NETWORK = _option("network", "Network", "default", "networks")
_EDIT = Right("patch", Machine)
_SNAPSHOT = Right("create", MachineSnapshot)
_RESTORE = Right("create", MachineRestore)

_ALL: dict[str, tuple[str, Right, list[Field]]] = {
    "launch": (
        "Launch",
        Right("create", Machine),
        [
            Field("image", "Image", "", "image", "Such as debian/13, or a URL", "images", True),
            Field("name", "Name", required=True),
            _NAMESPACE,
            _option("cpus", "CPUs", "1"),
            _option("memory", "Memory", "1Gi"),
            _option("disk", "Disk", "The image's size; 10Gi in Ceph or under a quota"),
            _IN_CEPH,
            _NETWORK,
            _option("pool", "Host", "Any that has capacity", "pools"),
            _option("profile", "Profile", choices="profiles"),
            Field("ssh-key", "Public SSH keys", "--ssh-key", "file", "ssh-ed25519 AAAA…"),
            Field("user-data", "User data", "--user-data", "file", "#cloud-config"),
            _switch("iso", "The image is an installer's ISO"),
            _switch("failover", "Start it elsewhere if its host is lost"),
            Field("dry-run", flag="--dry-run", kind="switch"),
        ],
    ),
    "start": ("Start", _EDIT, [_MACHINES]),
    "stop": ("Stop", _EDIT, [_MACHINES]),
    "restart": ("Restart", _EDIT, [_MACHINES]),
    "delete": (
        "Delete",
        Right("delete", Machine),
        [_MACHINES, Field("purge", flag="--purge", kind="switch")],
    ),
    "undelete": ("Undelete", Right("create", Machine), [_MACHINE]),
    "protect": ("Protect", _EDIT, [_MACHINES]),
    "unprotect": ("Unprotect", _EDIT, [_MACHINES]),
    "resize": (
        "Resize",
        _EDIT,
        [
            _MACHINE,
            _option("cpus", "CPUs", "As it is"),
            _option("memory", "Memory", "As it is"),
            _option("disk", "Disk", "Such as root=+10Gi"),
            _switch("restart", "Restart it, if the new size needs that"),
        ],
    ),
    "disk add": (
        "Add a disk",
        _EDIT,
        [
            _MACHINE,
            Field("disk", "Name", hint="data", required=True),
            Field("size", "Size", "--size", hint="20Gi", required=True),
            _IN_CEPH,
        ],
    ),
    "disk remove": ("Remove", _EDIT, [_MACHINE, _given("disk")]),
    "nic add": (
        "Add a NIC",
        _EDIT,
        [_MACHINE, Field("nic", "Name", hint="eth1", required=True), _NETWORK],
    ),
    "nic remove": ("Remove", _EDIT, [_MACHINE, _given("nic")]),
    "snapshot create": (
        "Take a snapshot",
        _SNAPSHOT,
        [
            _MACHINE,
            Field("snapshot", "Name", hint="The time"),
            _option("to", "Also back it up to", "No backup", "targets"),
        ],
    ),
    "snapshot restore": ("Restore", _RESTORE, [_MACHINE, _given("snapshot"), _FROM]),
    "snapshot delete": (
        "Delete",
        Right("delete", MachineSnapshot),
        [_MACHINE, _given("snapshot"), _FROM],
    ),
    "clone": (
        "Clone",
        _RESTORE,
        [
            _MACHINE,
            Field("new", "Name of the clone", required=True),
            _given("snapshot", "--snapshot"),
            _FROM,
            _switch("no-start", "Leave it stopped"),
        ],
    ),
    "schedule create": (
        "Add a schedule",
        Right("create", SnapshotSchedule),
        [
            Field("schedule", "Name", hint="nightly", required=True),
            _NAMESPACE,
            Field("machines", "Machines", kind="words", hint="All in the namespace"),
            _option("cron", "When, in cron's form", "0 3 * * *"),
            _option("keep", "Snapshots to keep", "3"),
            _option("to", "Back up to", "No backup", "targets"),
            _option("keep-backups", "Backups to keep", "All"),
            _switch("verify", "Boot each backup, to prove it"),
        ],
    ),
    "schedule delete": ("Delete", Right("delete", SnapshotSchedule), [_given("schedule")]),
    "migrate": (
        "Migrate",
        Right("create", MachineMigration),
        [
            _MACHINE,
            _option("to", "To host", "Any that has capacity", "pools"),
            _switch("cold", "Shut it down for the move"),
        ],
    ),
    "failover": (
        "Failover",
        _EDIT,
        [
            _MACHINE,
            _switch("from-backup", "Its local disks may come from its newest backup"),
            _switch("off", "Turn failover off"),
        ],
    ),
    "recover": ("Recover from its backup", _RESTORE, [_MACHINE]),
    "drain": (
        "Drain",
        Right("create", PoolDrain),
        [
            _POOL,
            _switch("cold", "Restart elsewhere what can't move as it runs"),
            _switch("stop", "Power off what can't move"),
        ],
    ),
    "uncordon": ("Uncordon", Right("patch", MachinePool), [_POOL]),
    "fence": ("Fence", Right("patch", MachinePool), [_POOL]),
    "drill": ("Drill", Right("create", PoolDrill), [_POOL]),
}
ACTIONS = {name: Action(label, name, fields) for name, (label, _, fields) in _ALL.items()}
RIGHTS = {name: right for name, (_, right, _) in _ALL.items()} | {
    "upload": Right("patch", MachineImage),
    "files": Right("get", Machine, "export"),
    "console": Right("create", Machine, "exec"),
    "screen": Right("create", Machine, "screen"),
}


def invocation(command: str, values: Mapping[str, str]) -> Invocation:
    """No value can become an option, or name a file of the computer that serves the console."""
    if command not in ACTIONS:
        raise Fatal(f"there is no action {command[:40]!r}")
    flags = []
    positional = []
    files = {}
    for field in ACTIONS[command].fields:
        value = values.get(field.name, "").strip()
        _check(field, value)
        if not value:
            continue
        if field.kind == "file":
            files[field.name] = values[field.name]
            flags.append(f"{field.flag}={field.name}")
        elif field.flag:
            flags.append(field.flag if field.kind == "switch" else f"{field.flag}={value}")
        else:
            positional += value.replace(",", " ").split() if field.kind == "words" else [value]
    if any(each.startswith("-") for each in positional):
        raise Fatal("no name starts with -")
    return Invocation([*command.split(), *positional, *flags], files)


def _check(field: Field, value: str) -> None:
    label = field.label or field.name
    if field.required and not value:
        raise Fatal(f"{label} is needed")
    if len(value) > (_LONGEST_FILE if field.kind == "file" else _LONGEST_TEXT):
        raise Fatal(f"{label} is too long")
    if field.kind != "file" and not value.isprintable():
        raise Fatal(f"{label} must be one line")
    if field.kind == "image" and re.search(r"^[/.~]|/\.\./", value):
        raise Fatal(f"{label} can't be a path: upload the file")
