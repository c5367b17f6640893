"""Checks that the host's firewall lets other hosts, and guests on bridges, through."""

import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poollet.doctor.finding import Finding, judge


class Port(NamedTuple):
    number: int
    protocol: str

    def __str__(self) -> str:
        return f"{self.number}/{self.protocol}"


def check_firewall(ports: Sequence[Port], *, bridges: bool) -> Iterator[Finding]:
    """`ports` are those that other hosts must reach."""
    if _said("firewall-cmd", "--state").strip() == "running":
        # libvirt puts its bridges in a zone of their own, so only the ports are left to check.
        yield _firewalld(ports)
        return
    rules = _said("iptables", "-S") + _said("nft", "list", "ruleset")
    dropping = re.findall(r"-P (INPUT|FORWARD) DROP|hook (input|forward) .*policy drop", rules)
    chains = sorted({"".join(names).lower() for names in dropping})
    yield _plain_rules(rules, ports if "input" in chains else ())
    if bridges:
        trouble = f"drops by default in {' and '.join(chains)}, which may cut guests off"
        yield judge(
            "guests' firewall",
            "drops nothing by default",
            trouble if chains else "",
            "accept traffic on the interfaces plt*",
            grave=False,
        )


def find_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")


def _firewalld(ports: Sequence[Port]) -> Finding:
    zones = _said("firewall-cmd", "--list-all-zones").split("\n\n")
    in_use = [
        zone
        for zone in zones
        if re.match(r"\s*\S+ \(.*(active|default)", zone)
        and not zone.lstrip().startswith("libvirt")
    ]
    allowed = "\n".join(map(_with_ports_of_services, in_use))
    closed = [] if "target: ACCEPT" in allowed else [p for p in ports if not _lists(allowed, p)]
    flags = " ".join(f"--add-port={port}" for port in closed)
    return judge(
        "firewall",
        "firewalld blocks no port of ours",
        f"firewalld blocks {_listed(closed)}" if closed else "",
        f"firewall-cmd {flags} && firewall-cmd --permanent {flags}",
    )


def _with_ports_of_services(zone: str) -> str:
    services = re.search(r"^ *services:(.*)", zone, re.MULTILINE)
    usual = {"ssh", "dhcpv6-client", "mdns", "cockpit"}
    names = set(services[1].split()) - usual if services else set()
    return zone + "".join(_said("firewall-cmd", f"--info-service={name}") for name in names)


def _lists(allowed: str, port: Port) -> bool:
    """As 20250/tcp, in a range, or in a rich rule."""
    plain = re.findall(rf"(\d+)(?:-(\d+))?/{port.protocol}", allowed)
    rich = re.findall(rf'port="(\d+)(?:-(\d+))?" protocol="{port.protocol}".* accept', allowed)
    return any(int(first) <= port.number <= int(last or first) for first, last in plain + rich)


def _plain_rules(rules: str, ports: Sequence[Port]) -> Finding:
    """Rules can accept a port in ways that we don't read, so this only warns."""
    accepting = [line for line in rules.lower().splitlines() if "accept" in line]
    closed = [p for p in ports if not any(re.search(rf"\b{p.number}\b", r) for r in accepting)]
    if "ufw-user-input" in rules:
        remedy = " && ".join(f"ufw allow {port}" for port in closed)
    else:
        accepts = "; ".join(f"{port.protocol} dport {port.number} accept" for port in closed)
        remedy = f"add to its input chain: {accepts}"
    trouble = f"drops by default, and no rule accepts {_listed(closed)}" if closed else ""
    return judge("firewall", "blocks no port of ours", trouble, remedy, grave=False)


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(map(str, ports))


def _said(name: str, *arguments: str) -> str:
    """Nothing, if the program is missing or fails."""
    if not (program := find_program(name)):
        return ""
    return subprocess.run([program, *arguments], capture_output=True, text=True).stdout
