"""The host's Open vSwitch, by `ovs-vsctl`. Only a host with OVN imports it."""

import json
from collections.abc import Mapping
from typing import Any

from poollet.base.errors import Transient
from poollet.base.programs import output_of

MANAGED = "poollet-managed"  # among its settings, once we have set the chassis up


async def vsctl(*arguments: str, seconds: int = 10) -> bytes:
    try:
        return await output_of("ovs-vsctl", f"--timeout={seconds}", *arguments)
    except Transient as error:
        cause = str(error).rpartition("ovs-vsctl: ")[2]
        raise Transient(f"the host's Open vSwitch can't be used: {cause}") from None


async def find(table: str, columns: str, *conditions: str) -> list[dict[str, Any]]:
    """A map is given as a dict, and a set as a list or as its only member."""
    listed = json.loads(
        await vsctl("--format=json", f"--columns={columns}", "find", table, *conditions)
    )
    return [dict(zip(listed["headings"], map(_plain, row), strict=True)) for row in listed["data"]]


async def settings() -> dict[str, str]:
    """Those by which OVN runs on this host."""
    rows = await find("Open_vSwitch", "external_ids")
    return dict(rows[0]["external_ids"]) if rows else {}


def integration_bridge(given: Mapping[str, str]) -> str:
    return given.get("ovn-bridge", "br-int")


def quoted(text: str) -> str:
    return json.dumps(text)


def _plain(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return dict(value[1]) if value[0] == "map" else value[1]
