"""From the rows that there are, and those that are wanted, to OVSDB's operations. Pure."""

import uuid
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from poollet.controller.ovn.rows.row import Link, Row, Value, id_of

Operation = dict[str, Any]
Columns = Mapping[str, Value]

# A row of these tables exists for as long as another lists it.
_LISTED_IN = {
    "Logical_Switch_Port": [("Logical_Switch", "ports")],
    "ACL": [("Logical_Switch", "acls"), ("Port_Group", "acls")],
    "Logical_Router_Port": [("Logical_Router", "ports")],
    "Logical_Router_Static_Route": [("Logical_Router", "static_routes")],
    "Logical_Router_Policy": [("Logical_Router", "policies")],
    "NAT": [("Logical_Router", "nat")],
    "Gateway_Chassis": [("Logical_Router_Port", "gateway_chassis")],
}


class RowKey(NamedTuple):
    """A row's table and UUID."""

    table: str
    id: uuid.UUID


def operations(
    wanted: Mapping[RowKey, Row],
    present: Mapping[RowKey, Columns],
    spared: Collection[uuid.UUID],
    unlinked: Collection[RowKey] = (),
) -> list[Operation]:
    """The `spared` ports stay, and stay in their groups. `unlinked` rows have lost a holder."""
    changes = []
    new = wanted.keys() - present.keys()
    additions: dict[Link, set[uuid.UUID]] = {}
    for key, row in wanted.items():
        if key in new:
            changes.append({"op": "insert", "uuid": str(key.id), **_content(key, row.columns)})
        elif differing := _differing(row, present[key], spared):
            changes.append({"op": "update", "where": _is(key.id), **_content(key, differing)})
        for link in row.links:
            is_holder_new = RowKey(link.table, id_of(link.table, link.name)) in new
            if key in new or key in unlinked or is_holder_new:
                additions.setdefault(link, set()).add(key.id)
    for link, ids in additions.items():
        changes += _additions(link, frozenset(ids))
    for key in present.keys() - wanted.keys():
        if key.id not in spared:
            changes += _removal(key)
    return changes


def _differing(row: Row, present: Columns, spared: Collection[uuid.UUID]) -> Columns:
    columns = dict(row.columns)
    if row.table == "Port_Group" and spared:
        wanted: Any = columns["ports"]
        columns["ports"] = wanted | frozenset(spared).intersection(present["ports"])  # type: ignore[arg-type]
    return {name: value for name, value in columns.items() if present[name] != value}


def _additions(link: Link, ids: frozenset[uuid.UUID]) -> Iterator[Operation]:
    holder = {"table": link.table, "where": _is(id_of(link.table, link.name))}
    # Without this, rows whose holder is missing would be dropped in silence.
    yield {"op": "wait", "timeout": 0, "columns": ["_uuid"], "until": "!=", "rows": [], **holder}
    yield {"op": "mutate", "mutations": [[link.column, "insert", _json(ids)]], **holder}


def _removal(key: RowKey) -> Iterator[Operation]:
    if key.table not in _LISTED_IN:
        yield {"op": "delete", "table": key.table, "where": _is(key.id)}
    for table, column in _LISTED_IN.get(key.table, ()):
        yield {
            "op": "mutate",
            "table": table,
            "where": [[column, "includes", _json(key.id)]],
            "mutations": [[column, "delete", _json(key.id)]],
        }


def _content(key: RowKey, columns: Columns) -> Operation:
    return {"table": key.table, "row": {name: _json(value) for name, value in columns.items()}}


def _is(row_id: uuid.UUID) -> list[object]:
    return [["_uuid", "==", _json(row_id)]]


def _json(value: Value) -> object:
    if isinstance(value, uuid.UUID):
        return ["uuid", str(value)]
    if isinstance(value, frozenset):
        return ["set", [_json(each) for each in value]]
    if isinstance(value, Mapping):
        return ["map", [list(pair) for pair in value.items()]]
    return value
