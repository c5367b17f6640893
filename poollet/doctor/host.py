"""Checks of the host's disk, network and services."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from iri.server import is_served
from poollet.base.http import why_not_listen
from poollet.base.options import Endpoint
from poollet.doctor.finding import Finding, judge
from poollet.doctor.firewall import find_program
from poollet.runtime.options import RuntimeOptions

_LOW_SPACE = 10 << 30
_NO_SPACE = 1 << 30


def check_host(options: RuntimeOptions, root: Path = Path("/")) -> Iterator[Finding]:
    state_dir = options.state_dir
    free = shutil.disk_usage(
        next(p for p in (state_dir, *state_dir.parents) if os.path.exists(p))
    ).free
    left = f"{free / 2**30:.1f} GiB free under {state_dir}"
    remedy = "`poollet image prune`, or move --state-dir: guests pause when the disk is full"
    yield judge("free space", left, left * (free < _LOW_SPACE), remedy, is_fault=free < _NO_SPACE)
    yield _libvirt_guests(root)
    missing = [
        name for name in ("prlimit", "setpriv", "gzip", "xz", "zstd") if not find_program(name)
    ]
    problem = f"packed images need {', '.join(missing)}" if missing else ""
    yield judge("image tools", "are there", problem, "install xz-utils, zstd", is_fault=False)
    if not options.host_firewall:
        problem = "is off, so guests reach this host's services"
        yield Finding("warning", "host's firewall", problem, "remove --no-host-firewall")
    elif not find_program("nft"):
        problem = "nft can't be found, and no guest gets a NIC without it"
        yield Finding("fault", "host's firewall", problem, "apt-get install nftables")
    if "bridge" not in options.network_plugins:
        yield Finding("ok", "forwarding", f"is not ours to check with {options.network_plugin}")
        return
    missing = [name for name in ("dnsmasq", "ebtables") if not find_program(name)]
    problem = f"{', '.join(missing)} can't be found" if missing else ""
    is_default = options.network_plugin == "bridge"
    yield judge(
        "bridge tools", "are there", problem, "install dnsmasq-base, iptables", is_fault=is_default
    )
    forwards = (root / "proc/sys/net/ipv4/ip_forward").read_text().strip() == "1"
    yield judge(
        "forwarding",
        "is on" if forwards else "is off; libvirt turns it on for a Network with NAT",
        "is off; libvirt turns it on, but a reload of sysctl would cut guests off"
        * (options.bridge_nat and not forwards),
        "set net.ipv4.ip_forward=1 in /etc/sysctl.d",
        is_fault=False,
    )


def check_ports(options: RuntimeOptions, ports: Mapping[str, Endpoint | None]) -> Iterator[Finding]:
    if is_served(options.admin_socket):
        yield Finding("ok", "ports", "poollet is running, and has them")
        return
    for flag, where in ports.items():
        if where:
            problem = why_not_listen(where)
            remedy = f"stop what listens there (`ss -ltnp`), or change {flag}"
            yield judge("port", f"{where} is free", problem and f"{where}: {problem}", remedy)


def _libvirt_guests(root: Path) -> Finding:
    """It would save guests at shutdown, and resume them later over disks that may have moved on."""

    def is_enabled(unit: str) -> bool:
        return any(root.glob(f"etc/systemd/system/*.wants/{unit}.service"))

    enabled = is_enabled("libvirt-guests")
    # Enabling poollet enables it too, and doctor is run before that.
    units = (root / top / "systemd/system/poollet-guests.service" for top in ("etc", "usr/lib"))
    is_installed = any(unit.exists() for unit in units)
    ours = is_enabled("poollet-guests") or (is_installed and not is_enabled("poollet"))
    files = (root / "etc" / folder / "libvirt-guests" for folder in ("default", "sysconfig"))
    text = "".join(path.read_text(errors="replace") for path in files if path.exists())
    settings = dict(re.findall(r"^(ON_\w+)=\W?(\w+)", text, re.MULTILINE))
    harmless = settings.get("ON_BOOT") == "ignore" and settings.get("ON_SHUTDOWN") == "shutdown"
    interferes = enabled and not (ours or harmless)
    return judge(
        "libvirt-guests",
        "leaves our guests alone",
        "may suspend guests, or start them without poollet" if interferes else "",
        "systemctl enable --now poollet-guests, or set ON_BOOT=ignore and ON_SHUTDOWN=shutdown",
        is_fault=False,
    )
