"""Checks that the host's firewall lets other hosts, and guests on bridges, through."""

import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import psutil

from poollet.doctor.finding import Finding, judge


class Port(NamedTuple):
    """A port that must be open."""

    number: int
    protocol: str

    def __str__(self) -> str:
        return f"{self.number}/{self.protocol}"


def check_firewall(ports: Sequence[Port], *, bridges: bool, address: str) -> Iterator[Finding]:
    """`ports` are those that other hosts must reach, at `address`."""
    if _output_of("firewall-cmd", "--state").strip() == "running":
        # libvirt puts its bridges in a zone of their own, so only the ports are left to check.
        yield _firewalld(ports, address)
        return
    rules = _output_of("iptables", "-S") + _output_of("nft", "list", "ruleset")
    dropping = re.findall(r"-P (INPUT|FORWARD) DROP|hook (input|forward) .*policy drop", rules)
    chains = sorted({"".join(names).lower() for names in dropping})
    yield _plain_rules(rules, ports if "input" in chains else ())
    if bridges:
        problem = f"drops by default in {' and '.join(chains)}, which may cut guests off"
        yield judge(
            "guests' firewall",
            "drops nothing by default",
            problem if chains else "",
            "accept traffic on the interfaces plt*",
            is_fault=False,
        )


def find_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")


def _firewalld(ports: Sequence[Port], address: str) -> Finding:
    """Other zones, such as Docker's, accept much, but not from other hosts."""
    zone = _zone_of(address)
    allowed = _with_ports_of_services(_output_of("firewall-cmd", f"--zone={zone}", "--list-all"))
    closed = [] if "target: ACCEPT" in allowed else [p for p in ports if not _lists(allowed, p)]
    flags = " ".join([f"--zone={zone}", *(f"--add-port={port}" for port in closed)])
    # A zone of source addresses may let just the other hosts in.
    by_source = "sources:" in _output_of("firewall-cmd", "--get-active-zones")
    return judge(
        "firewall",
        "firewalld blocks no port of ours",
        f"firewalld blocks {_listed(closed)}" if closed else "",
        f"firewall-cmd {flags} && firewall-cmd --permanent {flags}",
        is_fault=not by_source,
    )


def _zone_of(address: str) -> str:
    zone = ""
    for interface, addresses in psutil.net_if_addrs().items():
        if address in (each.address for each in addresses):
            zone = _output_of("firewall-cmd", f"--get-zone-of-interface={interface}").strip()
    return zone or _output_of("firewall-cmd", "--get-default-zone").strip()


def _with_ports_of_services(zone: str) -> str:
    services = re.search(r"^ *services:(.*)", zone, re.MULTILINE)
    usual = {"ssh", "dhcpv6-client", "mdns", "cockpit"}
    names = set(services[1].split()) - usual if services else set()
    return zone + "".join(_output_of("firewall-cmd", f"--info-service={name}") for name in names)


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
    problem = f"drops by default, and no rule accepts {_listed(closed)}" if closed else ""
    return judge("firewall", "blocks no port of ours", problem, remedy, is_fault=False)


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(map(str, ports))


def _output_of(name: str, *arguments: str) -> str:
    """Nothing, if the program is missing or fails."""
    program = find_program(name)
    if not program:
        return ""
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    return "" if done.returncode else done.stdout
