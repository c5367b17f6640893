"""What the agent has told of the other hosts. It is kept, for a boot without the API."""

import contextlib
import ipaddress
from collections.abc import Callable, Iterable, Mapping

import msgspec

from iri.service import Invalid
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.files import make_dir, write_file
from poollet.base.tasks import in_thread
from poollet.runtime.options import RuntimeOptions

ByBridge = dict[str, tuple[str, ...]]


class Peers(msgspec.Struct, frozen=True, rename={"clear": "by_bridge"}):
    """The addresses of this host and the others. Field names are the stored format."""

    own: str = ""
    own_in_mesh: str = ""
    clear: ByBridge = {}
    encrypted: ByBridge = {}  # by their addresses in WireGuard's mesh
    problems: dict[str, str] = {}  # by bridge, why a host that has it is in neither
    is_clear_by_choice: bool = False
    hosts: tuple[str, ...] = ()  # all addresses of all others
    public_ranges: tuple[str, ...] = ()  # from which guests on OVN come

    @property
    def has_tunnels(self) -> bool:
        return any(self.clear.values()) or any(self.encrypted.values())


class KnownPeers:
    """Holds the latest `Peers`, and tells its listeners of a change."""

    def __init__(self, options: RuntimeOptions) -> None:
        self.listeners: list[Callable[[], None]] = []
        self.now = Peers()
        self._file = options.networks_dir / "peers.json"
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):  # the agent tells again
            self.now = msgspec.json.decode(self._file.read_bytes(), type=Peers)

    async def set(self, told: extension.Peers) -> None:
        try:
            peers = Peers(
                own=told.own and str(ipaddress.ip_address(told.own)),
                own_in_mesh=told.own_in_mesh and str(ipaddress.ip_address(told.own_in_mesh)),
                clear=_by_bridge(told.clear),
                encrypted=_by_bridge(told.encrypted),
                problems=dict(told.problems),
                is_clear_by_choice=told.is_clear_by_choice,
                hosts=_addresses(told.hosts),
                public_ranges=_ranges(told.public_ranges),
            )
        except ValueError as error:
            raise Invalid(str(error)) from None
        if peers != self.now:
            await in_thread(make_dir, self._file.parent)
            await in_thread(write_file, self._file, msgspec.json.encode(peers))
            self.now = peers
            for listener in self.listeners:
                listener()


def _by_bridge(told: Mapping[str, extension.Addresses]) -> ByBridge:
    return {name: _addresses(each.addresses) for name, each in told.items()}


def _addresses(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({str(ipaddress.ip_address(each.replace("%", "?"))) for each in texts}))


def _ranges(texts: Iterable[str]) -> tuple[str, ...]:
    """One that can't be read gives out no addresses either."""
    found = []
    for text in texts:
        with contextlib.suppress(ValueError):
            found.append(str(ipaddress.ip_network(text.replace("%", "?"), strict=False)))
    return tuple(found)
