"""The host's routes, which no guest network may shadow."""

import ipaddress
import json
import subprocess

from iri.base.options import Subnet


def host_routes() -> list[tuple[Subnet, str]]:
    """Each destination with its device, default routes aside."""
    command = ["ip", "-json", "route", "show", "table", "all"]
    routes = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return [
        (ipaddress.ip_network(route["dst"], strict=False), route.get("dev", route.get("type", "")))
        for route in routes
        if route["dst"] != "default"
    ]
