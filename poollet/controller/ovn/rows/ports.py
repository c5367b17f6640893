"""The port of a NIC that a VM has."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from poollet.api.meta import LabelSelector
from poollet.base.options import Subnet
from poollet.controller.ovn.rows.layout import Layout
from poollet.controller.ovn.rows.network import dhcp_id, dhcp_row, inside_port, name_row
from poollet.controller.ovn.rows.outside import source_nat
from poollet.controller.ovn.rows.row import Address, Row, Value, named_row, texts

Readiness = Literal["ready", "not ready", "unknown"]


@dataclass(frozen=True)
class Port:
    """A NIC's MAC, addresses and host."""

    uid: str  # of its NIC, and also its name
    labels: Mapping[str, str]
    mac: str
    addresses: tuple[Address, ...]
    ranges: tuple[Subnet, ...]
    host_name: str
    chassis: tuple[str, ...]  # its host's, and that of the target of its migration
    readiness: Readiness
    is_first: bool = True  # of its Machine's NICs

    def address(self, version: int) -> Address | None:
        return next((each for each in self.addresses if each.version == version), None)


class Ports:
    """Those of one Network."""

    def __init__(self) -> None:
        self._by_uid: dict[str, Port] = {}
        self._by_label: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    def put(self, uid: str, port: Port | None) -> list[Port]:
        """Gives the old and the new, if they differ."""
        old = self._by_uid.pop(uid, None)
        for label in old.labels.items() if old else ():
            self._by_label[label].remove(uid)
            if not self._by_label[label]:
                del self._by_label[label]
        if port:
            self._by_uid[uid] = port
            for label in port.labels.items():
                self._by_label[label].add(uid)
        return [] if old == port else [each for each in (old, port) if each]

    def select(self, selector: LabelSelector) -> list[Port]:
        by_one_label = [self._by_label.get(label, ()) for label in selector.match_labels.items()]
        candidates = min(by_one_label, key=len) if by_one_label else self._by_uid
        ports = (self._by_uid[uid] for uid in sorted(candidates))
        return [port for port in ports if selector.selects(port.labels)]


def port_rows(layout: Layout, port: Port) -> Iterator[Row]:
    own = " ".join(map(str, [port.mac, *port.addresses]))
    options = {"requested-chassis": ",".join(port.chassis), "hostname": f'"{port.host_name}"'}
    if len(port.chassis) > 1:
        options["activation-strategy"] = "rarp"  # QEMU sends one when the guest has arrived
    columns: dict[str, Value] = {
        "addresses": texts(own),
        "port_security": texts(" ".join(map(str, [own, *port.ranges]))),
        "options": options,
    }
    for version in (4, 6):
        address = port.address(version)
        served = [dhcp_id(layout, layout.subnet_of(address))] if address else []
        if address and version == 4 and not port.is_first:
            # NetworkManager ignores the metric by which the seed keeps the first NIC's route ahead.
            yield (without_router := dhcp_row(layout, layout.subnet_of(address), port.uid))
            served = [without_router.id]
        columns[f"dhcpv{version}_options"] = frozenset(served)
    yield named_row("Logical_Switch_Port", port.uid, columns, layout.in_switch("ports"))
    yield name_row(layout, port.uid, port.host_name, port.addresses)
    for routed in port.ranges:
        by_way_of = port.address(routed.version)
        assert by_way_of
        yield layout.route(routed, by_way_of, inside_port(layout), port.uid)
        yield from source_nat(layout, routed, port.uid)
