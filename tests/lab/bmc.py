"""Real Redfish and IPMI emulators, whose power is that of a host in the lab, and a PDU."""

import contextlib
import functools
import logging
import os
import tempfile
import threading
from unittest import mock

import pyghmi.ipmi.bmc
from sushy_tools.emulator import main as sushy
from sushy_tools.emulator.resources.systems.fakedriver import FakeDriver
from werkzeug.serving import make_server

from poollet.base.pki import Identity
from tests.lab.base import eventually, free_ports, process

PASSWORD = 'op"en sesame'
_SYSTEM = "27946b59-9e44-4fa7-8e91-f3527a1ef094"


class Power:
    """A test may make it lie, or ignore the order."""

    def __init__(self, is_on=lambda: True, cut=lambda: None):
        self.is_on, self.cut = is_on, cut
        self.orders = 0

    def switch_off(self):
        self.orders += 1
        self.cut()


@contextlib.contextmanager
def ipmi(address, power):
    """Gives the spec of its PowerSwitch."""

    class Bmc(pyghmi.ipmi.bmc.Bmc):
        def get_power_state(self):
            return "on" if power.is_on() else "off"

        def power_off(self):
            power.switch_off()

    _serve_ipmi()
    (port,) = free_ports(1)
    Bmc({"admin": PASSWORD}, port=port, address=f"::ffff:{address}")
    options = {"ip": address, "ipport": str(port), "lanplus": "1", "cipher": "3", "power_wait": "0"}
    yield {"agent": "fence_ipmilan", "options": options}


@functools.cache
def _serve_ipmi():
    """One thread serves all. It is woken by way of the first socket, so that one has no address."""
    pyghmi.ipmi.bmc.Bmc({}, port=0)
    threading.Thread(target=pyghmi.ipmi.bmc.Bmc.listen, args=[0.2], daemon=True).start()


@functools.cache
def _state_folder():
    """The emulator keeps its first one for as long as the process lives."""
    return tempfile.TemporaryDirectory()


@contextlib.contextmanager
def redfish(folder, address, power):
    """There is one at a time."""

    class Driver(FakeDriver):
        def get_power_state(self, _):
            return "On" if power.is_on() else "Off"

        def set_power_state(self, _, state):
            assert state == "ForceOff"
            power.switch_off()

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    sushy.app.config["SUSHY_EMULATOR_STATE_DIR"] = _state_folder().name
    driver = Driver.initialize(sushy.app.config, sushy.app.logger)()
    key = Identity.authority("bmc").issue("bmc", hosts=[address]).save(folder / "bmc.pem")
    server = make_server(address, free_ports(1)[0], sushy.app, True, ssl_context=(key, key))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    options = {"ip": address, "ipport": str(server.port), "ssl_insecure": "1"}
    options["systems_uri"] = f"/redfish/v1/Systems/{_SYSTEM}"
    try:
        with mock.patch.object(type(sushy.app), "systems", driver):
            yield {"agent": "fence_redfish", "options": options}
    finally:
        server.shutdown()


@contextlib.contextmanager
def pdu(folder, community, password, privacy):
    """snmpd, with one of APC's outlets that is on. Gives the spec of its PowerSwitch."""
    (port,) = free_ports(1)
    settings, log = folder / "snmpd.conf", folder / "snmpd.log"
    password, privacy = (e.replace("\\", "\\\\").replace('"', '\\"') for e in (password, privacy))
    settings.write_text(
        f"rwcommunity {community}\n"
        f'createUser admin SHA "{password}" AES "{privacy}"\n'
        "rwuser admin priv\n"
        "override -rw .1.3.6.1.4.1.318.1.1.4.4.2.1.3.1 integer 1\n"
    )
    command = ["snmpd", "-f", "-Lo", "-C", "-c", settings, "-I", "-smux", f"udp:127.0.0.1:{port}"]
    environment = os.environ | {"SNMP_PERSISTENT_DIR": str(folder / "snmpd"), "MIBS": ""}
    with process(*command, log=log, env=environment):
        eventually(lambda: "NET-SNMP version" in log.read_text())
        options = {"ip": "127.0.0.1", "ipport": str(port), "plug": "1", "power_wait": "0"}
        yield {"agent": "fence_apc_snmp", "options": options}


def power_switch(api, pool, spec, password=PASSWORD):
    login = {"username": b"admin\n", "password": password.encode()}
    api.inside("poollet-system").secret(f"bmc-{pool}", login)
    secret = {"namespace": "poollet-system", "name": f"bmc-{pool}"}
    api.put(
        "PowerSwitch", pool, spec=spec | {"machinePoolRef": {"name": pool}, "secretRef": secret}
    )
