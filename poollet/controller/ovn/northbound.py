"""OVN's northbound database. Only rows that carry our marks are ever changed."""

import asyncio
import logging
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ovs.db import idl
from ovs.stream import Stream
from ovsdbapp.backend.ovs_idl import command, connection, idlutils, transaction
from ovsdbapp.exceptions import OvsdbAppException

from poollet.base.errors import Transient, describe
from poollet.base.tasks import in_thread
from poollet.controller.ovn.operations import Columns, RowKey, operations
from poollet.controller.ovn.rows.row import Row

# The keys in a row's external_ids. Both hold UIDs.
_NETWORK = "poollet-network"
_OWNER = "poollet-owner"
_HOLDERS = ("Logical_Switch", "Logical_Router")
_TIMEOUT = 60  # seconds
# Not the columns that list a switch's ports and the like, so no change costs more in a large one.
_COLUMNS = {
    "Logical_Switch": "name",
    "Logical_Switch_Port": (
        "name type addresses port_security options dhcpv4_options dhcpv6_options up"
    ),
    "DHCP_Options": "cidr options",
    "DNS": "records",
    "Port_Group": "name ports",
    "Address_Set": "name addresses",
    "ACL": "direction priority match action",
    "Load_Balancer": "name protocol vips options",
    "Logical_Router": "name",
    "Logical_Router_Port": "name mac networks peer options ipv6_ra_configs",
    "Logical_Router_Static_Route": "ip_prefix nexthop output_port",
    "Logical_Router_Policy": "priority match action",
    "NAT": "type external_ip logical_ip",
    "Gateway_Chassis": "name chassis_name priority",
}


class DesiredRows(NamedTuple):
    """For one Network."""

    network: str
    rows: Mapping[str, Iterable[Row]]  # by owner, all that it is to have
    # The owners that were seen to be deleted. Any other's port stays while a guest uses it.
    deleted: Collection[str] = ()


class Northbound:
    """`changed` hears of a row's Network and owner, and `renewed` that all may be different."""

    def __init__(
        self,
        address: str,
        tls_dir: Path | None,
        changed: Callable[[str, str], None],
        renewed: Callable[[], None],
    ) -> None:
        self._address = address
        self._changed = changed
        self._renewed = renewed
        self._loop = asyncio.get_running_loop()
        self._connection: Any = None
        self._connecting = asyncio.Lock()
        self._owners: defaultdict[str, set[str]] = defaultdict(set)  # by Network
        self._unlinked: set[tuple[str, str]] = set()  # owners whose switch or router was deleted
        # These two belong to the connection's thread.
        self._rows: defaultdict[tuple[str, str], set[RowKey]] = defaultdict(set)
        self._spared: defaultdict[str, dict[str, set[uuid.UUID]]] = defaultdict(dict)
        logging.getLogger("ovsdbapp").setLevel(logging.CRITICAL)  # we report what fails
        if tls_dir:
            Stream.ssl_set_ca_cert_file(str(tls_dir / "ca.crt"))
            Stream.ssl_set_certificate_file(str(tls_dir / "tls.crt"))
            Stream.ssl_set_private_key_file(str(tls_dir / "tls.key"))

    @property
    def idl(self) -> Any:
        """ovsdbapp's transactions ask for it."""
        return self._connection.idl

    @property
    def answers(self) -> bool:
        return bool(self._connection and self.idl.is_current)

    @property
    def networks(self) -> list[str]:
        return list(self._owners)

    def owners_in(self, network: str) -> set[str]:
        """Those that have rows, and perhaps some that had."""
        return set(self._owners.get(network, ()))

    async def connect(self) -> None:
        """Afterwards the library connects again by itself."""
        async with self._connecting:
            if not self._connection:
                try:
                    self._connection = await in_thread(self._open)
                except OSError as error:
                    raise Transient(f"{self._away}: {describe(error)}") from None
                except (RuntimeError, OvsdbAppException):
                    raise Transient(self._away) from None
        if not self.answers:
            raise Transient(self._away)

    async def apply(self, desired: DesiredRows) -> None:
        """In one transaction."""
        relinked = {(desired.network, owner) for owner in desired.rows} & self._unlinked
        change = transaction.Transaction(self, self._connection, check_error=True, log_errors=False)
        change.add(_Step(self, lambda ongoing: self._add_operations(ongoing, desired)))
        try:
            await in_thread(change.commit)
        except (RuntimeError, OvsdbAppException) as error:
            cause = describe(error)[:300] if isinstance(error, RuntimeError) else "no answer"
            raise Transient(f"OVN's northbound database did not take a change: {cause}") from None
        self._unlinked.difference_update(relinked)
        spared = self._spared[desired.network]
        emptied = {
            owner for owner, rows in desired.rows.items() if not rows and owner not in spared
        }
        self._owners[desired.network] -= emptied
        if not self._owners[desired.network]:
            del self._owners[desired.network]

    async def has_public(self, address: str) -> bool:
        """Whether a router of ours still answers for it."""

        def look() -> bool:
            with self._connection.lock:
                tables = self.idl.tables
                used = {row.external_ip for row in tables["NAT"].rows.values()}
                for row in tables["Logical_Router_Port"].rows.values():
                    used.update(each.partition("/")[0] for each in row.networks)
                for row in tables["Load_Balancer"].rows.values():
                    used.update(map(_without_port, row.vips))
                return address in used

        await self.connect()
        return await in_thread(look)

    def close(self) -> None:
        if self._connection:
            self._connection.is_running = False

    @property
    def _away(self) -> str:
        return f"OVN's northbound database at {self._address} does not answer"

    def _open(self) -> Any:
        schema = idlutils.get_schema_helper(self._address, "OVN_Northbound")
        for table, columns in _COLUMNS.items():
            schema.register_columns(table, [*columns.split(), "external_ids"])
        cache = _Cache(
            self._address, schema, lambda: self._loop.call_soon_threadsafe(self._renewed)
        )
        cache.notify = self._notify
        opened = connection.Connection(cache, _TIMEOUT)
        opened.start()
        return opened

    def _notify(self, event: str, row: Any, _: object = None) -> None:
        table = row._table.name
        marks = row.external_ids
        if _NETWORK in marks and _OWNER in marks:
            network = marks[_NETWORK]
            owner = marks[_OWNER]
            is_gone = event == idl.ROW_DELETE
            if not is_gone:
                self._rows[network, owner].add(RowKey(table, row.uuid))
            elif table in _HOLDERS:
                self._unlinked.update(each for each in self._rows if each[0] == network)
            self._loop.call_soon_threadsafe(self._on_change, network, owner, table, is_gone)

    def _on_change(self, network: str, owner: str, table: str, is_gone: bool) -> None:
        if not is_gone:
            self._owners[network].add(owner)
        self._changed(network, owner)
        if is_gone and table in _HOLDERS:  # and its links with it
            for each in self.owners_in(network):
                self._changed(network, each)

    def _add_operations(self, ongoing: Any, desired: DesiredRows) -> None:
        wanted: dict[RowKey, Row] = {}
        present: dict[RowKey, Columns] = {}
        unlinked: set[RowKey] = set()
        spared = self._spared[desired.network]
        for owner, rows in desired.rows.items():
            marks = {_NETWORK: desired.network, _OWNER: owner}
            own = {
                RowKey(row.table, row.id): row._replace(
                    columns={**row.columns, "external_ids": marks}
                )
                for row in rows
            }
            found = self._find(own.keys() | self._rows.pop((desired.network, owner), set()))
            if found:
                self._rows[desired.network, owner] = set(found)
            spared.pop(owner, None)
            in_use = {key.id for key in found.keys() - own if found[key].get("up") == {True}}
            if in_use and owner not in desired.deleted:
                spared[owner] = in_use
            if (desired.network, owner) in self._unlinked:
                unlinked.update(own)
            wanted |= own
            present |= found
        for operation in operations(wanted, present, set().union(*spared.values()), unlinked):
            ongoing.add_op(operation)

    def _find(self, keys: Iterable[RowKey]) -> dict[RowKey, Columns]:
        found: dict[RowKey, Columns] = {}
        for key in keys:
            table = self.idl.tables[key.table]
            if row := table.rows.get(key.id):
                found[key] = {name: _plain(getattr(row, name)) for name in table.columns}
        return found


class _Cache(connection.OvsdbIdl):  # type: ignore[misc]
    """After a new connection the library drops lost rows in silence, so this calls `renewed`."""

    def __init__(self, address: str, schema: Any, renewed: Callable[[], object]) -> None:
        super().__init__(address, schema, probe_interval=_TIMEOUT * 1000)
        self._renewed = renewed
        self._loaded_by: int | None = None  # the number of that connection

    @property
    def is_current(self) -> bool:
        return bool(self._session.is_connected() and self._loaded_by == self._session.get_seqno())

    def run(self) -> Any:
        has_changed = super().run()
        is_loaded = self.state == self.IDL_S_MONITORING and self._session.is_connected()
        if is_loaded and not self.is_current:
            self._loaded_by = self._session.get_seqno()
            self._renewed()
        return has_changed


class _Step(command.BaseCommand):  # type: ignore[misc]
    """It runs on the connection's thread, while the cache stands still."""

    def __init__(self, api: Northbound, work: Callable[[Any], None]) -> None:
        super().__init__(api)
        self._work = work

    def run_idl(self, ongoing: Any) -> None:
        self._work(ongoing)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return frozenset(each.uuid if isinstance(each, idl.Row) else each for each in value)
    return value


def _without_port(endpoint: str) -> str:
    """It is ADDRESS, IPV4:PORT or [IPV6]:PORT."""
    if endpoint.startswith("["):
        return endpoint[1:].partition("]")[0]
    return endpoint.partition(":")[0] if "." in endpoint else endpoint
