"""Which pool a Machine goes to, or why none will do. Pure."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import msgspec

from iri.images import is_imported, parse_image
from iri.keys import LAN_BRIDGE, OVN, PLUGIN
from iri.resources import SETTINGS
from iri.service import Invalid
from poollet.api import conditions
from poollet.api.chassis import HAS_OVN
from poollet.api.compute import (
    CLASS_PREFIX,
    CORDON,
    NETWORKS,
    SHORTAGES,
    Machine,
    MachineClass,
    MachinePool,
)
from poollet.api.networking import Network
from poollet.api.profiles import MachineProfile
from poollet.api.quantity import whole
from poollet.api.restores import open_restore
from poollet.controller.scheduling.spreading import Crowd

Resources = Mapping[str, int]


@dataclass
class Ledger:
    """A pool's room. Its status lags behind a burst, so recent Machines are counted here."""

    pool: MachinePool
    settled: MachinePool  # as it was when it last had been quiet for a while
    recent: dict[str, Resources] = field(default_factory=dict)  # by UID: those since then
    unseen: set[str] = field(default_factory=set)  # of them, those that its agent has yet to see
    rooms: dict[str, int] = field(default_factory=dict)  # a cache, by class

    def count(self, uid: str, resources: Resources) -> None:
        self.recent[uid] = resources
        self.unseen.add(uid)
        self.rooms.clear()

    def discount(self, uid: str) -> None:
        self.recent.pop(uid, None)
        self.unseen.discard(uid)
        self.rooms.clear()

    def settle(self) -> None:
        self.settled = self.pool
        self.recent = {uid: self.recent[uid] for uid in self.unseen}
        self.rooms.clear()

    def room(self, class_name: str, wanted: Resources) -> int:
        if class_name not in self.rooms:
            # Which resource is scarce on the host is not known, so the worst one counts.
            shares = (
                Fraction(sum(each.get(name, 0) for each in self.recent.values()), need)
                for name, need in wanted.items()
                if need > 0
            )
            left = _allocatable(self.settled, class_name) - math.ceil(max(shares, default=0))
            self.rooms[class_name] = min(left, _allocatable(self.pool, class_name))
        return self.rooms[class_name]


@dataclass(frozen=True)
class NoPoolFits:
    why: str


def place(
    machine: Machine,
    wanted: Resources,
    ledgers: Iterable[Ledger],
    images: Sequence[str] = (),
    crowd: Crowd | None = None,
    networks: Sequence[Network] = (),
) -> Ledger | NoPoolFits:
    """The fitting pool with the fewest of its fleet, and then with most room.

    `images` are those that it must have or pull.
    """
    imported = _imported(images)
    class_name = machine.spec.machine_class_ref.name
    fitting = []
    objections: Counter[tuple[str, str]] = Counter()  # such as ("has", "taint gpu")
    for ledger in ledgers:
        if objection := _objection(machine, ledger.pool, crowd):
            objections[objection] += 1
        elif missing := [image for image in imported if not ledger.pool.may_have(image)]:
            objections["does", f'not have the imported image "{missing[0]}"'] += 1
        elif lacking := [each for each in networks if not has_network(ledger.pool, each)]:
            objections["does", f'not have the Network "{lacking[0].name}"'] += 1
        elif ledger.room(class_name, wanted) <= 0:
            objections[
                "has", f'no room for "{class_name}"{_shortage(ledger.pool, class_name)}'
            ] += 1
        else:
            fitting.append(ledger)
    if not fitting:
        return NoPoolFits(_summary(objections))
    if crowd:
        fewest = min(crowd.density(ledger.pool) for ledger in fitting)
        fitting = [ledger for ledger in fitting if crowd.density(ledger.pool) == fewest]
    return max(fitting, key=lambda ledger: ledger.room(class_name, wanted))


def images_of(machine: Machine, profile: MachineProfile | None) -> list[str]:
    disks = [each.local_disk.image for each in machine.spec.volumes if each.local_disk]
    if open_restore(machine):  # it brings its own
        disks = []
    drives = profile.spec.cdroms if profile else []
    return [*disks, *(cdrom.image for cdrom in drives if not cdrom.ejected)]


def resources_of(machine_class: MachineClass | None) -> Resources:
    with contextlib.suppress(ValueError):
        if machine_class:
            given = machine_class.capabilities
            return {name: whole(given[name]) for name in given if name not in SETTINGS}
    return {}


def _imported(images: Iterable[str]) -> list[str]:
    """Those that no host can pull. A malformed name is for the host to refuse."""
    names = []
    for image in filter(None, images):
        with contextlib.suppress(Invalid):
            names.append(parse_image(image))
    return [str(name) for name in names if is_imported(name)]


def has_network(pool: MachinePool, network: Network) -> bool:
    """A pool that does not tell its plug-ins may have any."""
    settings = network.metadata.annotations
    plugin = settings.get(PLUGIN)
    if not plugin or NETWORKS not in pool.metadata.annotations:
        return True
    if plugin == OVN:
        return HAS_OVN in pool.metadata.labels
    offered = pool.metadata.annotations[NETWORKS].split(",")
    if plugin == "lan" and LAN_BRIDGE in settings:
        lan = f"lan:{settings[LAN_BRIDGE]}:"
        return lan + network.key.namespace in offered or f"{lan}*" in offered
    return plugin in offered


def _shortage(pool: MachinePool, class_name: str) -> str:
    with contextlib.suppress(msgspec.DecodeError, KeyError):
        told = msgspec.json.decode(pool.metadata.annotations[SHORTAGES], type=dict[str, str])
        return f", as {told[class_name][:200]}"
    return ""


def _summary(objections: Counter[tuple[str, str]]) -> str:
    commonest_first = sorted(objections, key=lambda each: (-objections[each], each))
    said = []
    for verb, what in commonest_first:
        count = objections[verb, what]
        said.append(f"{count} {verb if count == 1 else _PLURAL[verb]} {what}")
    pools = "pool" if objections.total() == 1 else "pools"
    return f"0 of {objections.total()} {pools}: {', '.join(said) or 'no host has joined'}"


_PLURAL = {"has": "have", "is": "are", "does": "do"}


def _objection(machine: Machine, pool: MachinePool, crowd: Crowd | None) -> tuple[str, str] | None:
    if pool.deleting or not conditions.is_true(pool.status.conditions, "Ready"):
        return "is", "not Ready"
    if not machine.spec.machine_pool_selector.items() <= pool.metadata.labels.items():
        return "does", "not match its selector"
    for taint in pool.spec.taints:
        if not machine.tolerates(taint):
            return ("is", "cordoned") if taint.key == CORDON else ("has", f"taint {taint.key}")
    if CLASS_PREFIX + (name := machine.spec.machine_class_ref.name) not in pool.status.allocatable:
        return "does", f'not offer "{name}" (it may be larger than the host)'
    return crowd.objection(pool) if crowd else None


def _allocatable(pool: MachinePool, class_name: str) -> int:
    try:
        return whole(pool.status.allocatable.get(CLASS_PREFIX + class_name, 0))
    except ValueError:
        return 0
