"""Which pool a Machine goes to, or why none will do. Pure."""

import contextlib
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from iri.images import is_imported, parse_image
from iri.keys import LAN_BRIDGE, OVN, PLUGIN, is_lan_open, lan_name
from iri.service import Invalid
from poollet.api import conditions
from poollet.api.compute import (
    CLASS_PREFIX,
    CORDON,
    NETWORKS,
    SHORTAGES,
    Machine,
    MachinePool,
)
from poollet.api.images import image_key
from poollet.api.meta import Key
from poollet.api.networks.chassis import HAS_OVN
from poollet.api.networks.networking import Network
from poollet.controller.framework.capacity import Ledger, Resources
from poollet.controller.scheduling.spreading import TopologySpread


class Needs(NamedTuple):
    """What a pool must offer a Machine."""

    resources: Resources
    images: Sequence[str] = ()  # those that it must have or pull
    topology: TopologySpread | None = None
    networks: Sequence[Network] = ()
    in_cluster: Container[Key] = ()  # the MachineImages, which a host gets from another


@dataclass(frozen=True)
class NoPoolFits:
    """Why each pool is ruled out."""

    why: str


def relocate(machine: Machine, needs: Needs, ledgers: Iterable[Ledger]) -> str | NoPoolFits:
    """Another pool for a Machine that has one."""
    able = [
        each for each in ledgers if each.pool.name != machine.pool and each.pool.has_our_runtime
    ]
    if not able:
        return NoPoolFits("there is no other pool whose poollet can take it")
    placement = place(machine, needs, able)
    return placement if isinstance(placement, NoPoolFits) else placement.pool.name


def place(machine: Machine, needs: Needs, ledgers: Iterable[Ledger]) -> Ledger | NoPoolFits:
    """The fitting pool with the fewest of its fleet, and then with the most capacity."""
    wanted, images, topology, networks, in_cluster = needs

    def can_have(pool: MachinePool, image: str) -> bool:
        return pool.may_have(image) or image_key(image, pool.architecture) in in_cluster

    imported = _imported(images)
    class_name = machine.spec.machine_class_ref.name
    fitting = []
    objections: Counter[tuple[str, str]] = Counter()  # such as ("has", "taint gpu")
    for ledger in ledgers:
        if objection := _objection(machine, ledger.pool, topology):
            objections[objection] += 1
        elif missing := [image for image in imported if not can_have(ledger.pool, image)]:
            objections["does", f'not have the imported image "{missing[0]}"'] += 1
        elif lacking := [each for each in networks if not has_network(ledger.pool, each)]:
            objections["does", f'not have the Network "{lacking[0].name}"'] += 1
        elif ledger.fitting(class_name, wanted) <= 0:
            shortage = _shortage(ledger.pool, class_name)
            objections["has", f'no capacity for "{class_name}"{shortage}'] += 1
        else:
            fitting.append(ledger)
    if not fitting:
        return NoPoolFits(_summary(objections))
    if topology:
        fewest = min(topology.density(ledger.pool) for ledger in fitting)
        fitting = [ledger for ledger in fitting if topology.density(ledger.pool) == fewest]
    return max(fitting, key=lambda ledger: ledger.fitting(class_name, wanted))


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
        return is_lan_open(offered, f"lan:{lan_name(settings)}", network.key.namespace)
    return plugin in offered


def _shortage(pool: MachinePool, class_name: str) -> str:
    with contextlib.suppress(msgspec.DecodeError, KeyError):
        reported = msgspec.json.decode(pool.metadata.annotations[SHORTAGES], type=dict[str, str])
        return f", as {reported[class_name][:200]}"
    return ""


def _summary(objections: Counter[tuple[str, str]]) -> str:
    commonest_first = sorted(objections, key=lambda each: (-objections[each], each))
    reported = []
    for verb, what in commonest_first:
        count = objections[verb, what]
        reported.append(f"{count} {verb if count == 1 else _PLURAL[verb]} {what}")
    pools = "pool" if objections.total() == 1 else "pools"
    return f"0 of {objections.total()} {pools}: {', '.join(reported) or 'no host has joined'}"


_PLURAL = {"has": "have", "is": "are", "does": "do"}


def _objection(
    machine: Machine, pool: MachinePool, topology: TopologySpread | None
) -> tuple[str, str] | None:
    if pool.deleting or not conditions.is_true(pool.status.conditions, "Ready"):
        return "is", "not Ready"
    if not machine.spec.machine_pool_selector.items() <= pool.metadata.labels.items():
        return "does", "not match its selector"
    for taint in pool.spec.taints:
        if not machine.tolerates(taint):
            return ("is", "cordoned") if taint.key == CORDON else ("has", f"taint {taint.key}")
    if CLASS_PREFIX + (name := machine.spec.machine_class_ref.name) not in pool.status.allocatable:
        return "does", f'not offer "{name}" (it may be larger than the host)'
    return topology.objection(pool) if topology else None
