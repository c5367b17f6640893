"""A LoadBalancer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from poollet.api.networks.services import LoadBalancer
from poollet.base.options import Endpoint
from poollet.controller.ovn.rows.layout import Layout, ValidationError
from poollet.controller.ovn.rows.network import name_row
from poollet.controller.ovn.rows.outside import passes
from poollet.controller.ovn.rows.ports import Port
from poollet.controller.ovn.rows.row import Address, Row, Value, named_row, texts

_MOST_PORTS = 256  # OVN has no ranges, so each port costs flows on every host


def backends_among(selected: Sequence[Port]) -> list[Port]:
    """The guests of a silent host may well run on. They serve if no other is known to."""
    ready = [port for port in selected if port.readiness == "ready"]
    return ready or [port for port in selected if port.readiness == "unknown"]


def balancer_rows(
    layout: Layout, balancer: LoadBalancer, addresses: Sequence[Address], backends: Sequence[Port]
) -> Iterator[Row]:
    is_public = balancer.spec.type == "Public"
    links = [layout.in_switch("load_balancer")]
    if is_public:
        links.append(layout.in_router("load_balancer"))
        for address in addresses:
            yield from passes(layout, address, balancer.uid)
    else:
        yield name_row(layout, balancer.uid, balancer.name, addresses)
    for protocol, numbers in _ports_of(balancer).items():
        vips = {}
        for address in addresses:
            targets = list(filter(None, (port.address(address.version) for port in backends)))
            for number in numbers:
                vips[_place(address, number)] = ",".join(_place(each, number) for each in targets)
        columns: dict[str, Value] = {
            "protocol": texts(protocol),
            "vips": vips,
            "options": {"reject": "true", "neighbor_responder": "all"},
        }
        yield named_row("Load_Balancer", f"{balancer.uid}-{protocol}", columns, *links)


def _ports_of(balancer: LoadBalancer) -> dict[str, list[int]]:
    """By protocol. The port 0 stands for all ports of all protocols."""
    ports = balancer.spec.ports
    if sum((each.end_port or each.port) - each.port + 1 for each in ports) > _MOST_PORTS:
        raise ValidationError(f"it has over {_MOST_PORTS} ports: list none, and it passes on all")
    numbers: defaultdict[str, list[int]] = defaultdict(list)
    for each in ports:
        numbers[each.protocol.lower()] += range(each.port, (each.end_port or each.port) + 1)
    return numbers or {"tcp": [0]}


def _place(address: Address, port: int) -> str:
    return str(Endpoint(str(address), port) if port else address)
