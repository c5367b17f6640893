"""Cloud networks, beside `ovn-nbctl --wait=hv`. A real chassis takes each change."""

import itertools
import json
import re
import socket
import time
import uuid
from pathlib import Path

from benchmarks.lab import ROUNDS, cpu_seconds
from benchmarks.results import FLOOR, Row
from tests.lab.base import eventually, sh, side_by_side
from tests.lab.controller import Controller, await_reason
from tests.lab.ovn import (
    Switch,
    central,
    nbctl,
    network,
    paper_gateway,
    paper_port,
    policy,
    public_range,
)

NETWORKS, PORTS, POLICIES = 50, 10_000, 1000


def in_force(lab):
    nic = Row("a NIC, until its host has it in force")
    address = Row("a public address")
    firewall = Row("a policy")
    api, ovn, _ = _cloud(lab)
    switch = Switch(lab.folder / "switch", (), lab.stack)
    settings = {
        "system-id": "paper",
        "ovn-remote": ovn.southbound,
        "ovn-encap-type": "geneve",
        "ovn-encap-ip": "127.0.0.1",
    }
    switch.vsctl(
        "set", "Open_vSwitch", ".", *(f"external_ids:{k}={v}" for k, v in settings.items())
    )
    eventually(lambda: "br-int" in switch.vsctl("list-br"))
    network(api, "net", "10.0.0.0/24")
    api.put("NATGateway", "out", spec={"networkRef": {"name": "net"}})
    await_reason(api, "NATGateway", "out", "Applied")
    nbctl(ovn.northbound, "ls-add", "plain", "--", "lr-add", "plain")

    def and_wait(*command):
        nbctl(ovn.northbound, "--wait=hv", *command)

    def race(row, table, change, plain):
        time.sleep(0.5)
        with _Monitor(ovn, table) as monitor, row.timing():
            change()
            monitor.await_change()
            and_wait("sync")
        time.sleep(0.5)
        with row.timing(FLOOR):
            and_wait(*plain.split())

    for number in range(ROUNDS):
        name, own = f"web-{number}", f"10.0.0.{10 + number}"
        port = paper_port(api, name, own, labels={"app": name}, is_plugged=False)
        for each in (port, name):
            link = f"p{uuid.uuid4().hex[:10]}"
            marks = "type=internal", f"external_ids:iface-id={each}"
            switch.vsctl("add-port", "br-int", link, "--", "set", "Interface", link, *marks)
        plugged = {"providerID": f"ovn://02:00:00:00:00:{number:02x}"}
        public = {"virtualIP": {"ephemeral": {}}}
        race(
            nic,
            "Logical_Switch_Port",
            lambda name=name, spec=plugged: api.patch("NetworkInterface", name, spec=spec),
            f"lsp-add plain {name} -- lsp-set-addresses {name} 02:00:00:00:01:{number:02x}",
        )
        race(
            address,
            "NAT",
            lambda name=name, spec=public: api.patch("NetworkInterface", name, spec=spec),
            f"lr-nat-add plain dnat_and_snat 198.51.100.{number + 1} {own}",
        )
        race(
            firewall,
            "ACL",
            lambda name=name: policy(api, name, {"app": name}, ingress=[{"ports": [{"port": 80}]}]),
            f"pg-add g{number} {name} -- acl-add g{number} to-lport 1 outport==@g{number} drop",
        )
    return nic, address, firewall


def many_ports(lab):
    """ovn-northd stands still, so that the controller alone is timed."""
    api, ovn, controller = _cloud(lab)
    sh("ovn-appctl", "-t", ovn.folder / "northd.ctl", "pause")
    for number in range(NETWORKS):
        network(api, f"net-{number}", "10.0.0.0/24")

    def add_port(number):
        place, home = divmod(number, NETWORKS)
        labels = {"app": f"app-{place // (PORTS // POLICIES)}"}
        paper_port(api, f"p{number}", f"10.0.0.{place + 2}", labels=labels, network=f"net-{home}")

    def add_policy(number, port=80):
        place, home = divmod(number, NETWORKS)
        rule = {"ports": [{"port": port}]}
        policy(api, f"p{number}", {"app": f"app-{place}"}, f"net-{home}", ingress=[rule])

    def one_change(size):
        took = Row(f"a change to a policy, until OVN has it, among {size:,} ports")
        work = Row(f"the controller's CPU for it, among {size:,}")
        _await_rest(controller)
        before = cpu_seconds(controller.process.pid)
        for _ in range(50):
            with _Monitor(ovn, "ACL") as monitor, took.timing():
                add_policy(0, next(ports))
                monitor.await_change()
            time.sleep(0.1)
        return took, work.add((cpu_seconds(controller.process.pid) - before) / 50 * 1000)

    ports = itertools.count(1000)
    side_by_side(add_port, range(100), 8)
    side_by_side(add_policy, range(10), 8)
    few = one_change(100)
    side_by_side(add_port, range(100, PORTS), 8)
    side_by_side(add_policy, range(10, POLICIES), 8)
    many = one_change(PORTS)
    listed = nbctl(
        ovn.northbound, "--bare", "--columns=name", "find", "Logical_Switch_Port", 'type=""'
    )
    assert len(listed.split()) == PORTS

    peaks = [_peak(controller)]
    size, writes = (ovn.folder / "nb.db").stat().st_size, len(controller.writes())
    controller.kill()
    controller.start()
    _await_rest(controller)
    return (
        *few,
        *many,
        Row("what a restart writes to OVN", "bytes").add(
            (ovn.folder / "nb.db").stat().st_size - size
        ),
        Row("and to the API", "writes").add(len(controller.writes()) - writes),
        Row("the controller's peak memory (RSS)", "MiB").add(max(*peaks, _peak(controller))),
    )


def _cloud(lab):
    api = lab.cluster.api
    ovn = lab.enter(central(lab.folder, lab.cluster.authority, "127.0.0.1"))
    paper_gateway(api)
    public_range(api)
    return (
        api,
        ovn,
        lab.enter(
            Controller(lab.cluster, ovn_northbound=ovn.northbound, ovn_encryption="false").started()
        ),
    )


def _await_rest(controller):
    def is_idle():
        before = cpu_seconds(controller.process.pid)
        time.sleep(3)
        return cpu_seconds(controller.process.pid) - before < 0.1

    eventually(is_idle, 900)


def _peak(controller):
    status = Path(f"/proc/{controller.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


class _Monitor:
    """Hears of the next change to one table of the northbound database."""

    def __init__(self, ovn, table):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(60)
        self._socket.connect(ovn.northbound.removeprefix("unix:"))
        wanted = {table: {"columns": ["external_ids"], "select": {"initial": False}}}
        request = {"id": 1, "method": "monitor", "params": ["OVN_Northbound", None, wanted]}
        self._socket.sendall(json.dumps(request).encode())
        self._socket.recv(4096)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()

    def await_change(self):
        assert b'"update"' in self._socket.recv(4096)
