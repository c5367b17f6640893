"""The fence agents against real emulators on loopback."""

import contextlib
import os
import shutil

import msgspec
import pytest

from poollet.api.core import Secret
from poollet.api.failover import PowerSwitch
from poollet.base.errors import Transient
from poollet.controller.failover import fence_agent
from tests.lab import bmc


class OneSecret:
    def __init__(self, password, **more):
        self._data = {"username": b"admin\n", "password": password.encode()}
        self._data |= {name: value.encode() for name, value in more.items()}

    async def get(self, *_):
        return Secret(data=self._data)


def switch_for(spec, **options):
    spec = spec | {"machinePoolRef": {"name": "p"}, "secretRef": {"namespace": "n", "name": "s"}}
    spec["options"] = spec["options"] | options
    return msgspec.convert({"metadata": {"name": "bmc"}, "spec": spec}, PowerSwitch)


@pytest.fixture(params=["redfish", "ipmi"])
def emulated(request, folder):
    power = bmc.Power()
    with contextlib.ExitStack() as stack:
        start = {"redfish": lambda *a: bmc.redfish(folder, *a), "ipmi": bmc.ipmi}[request.param]
        yield power, stack.enter_context(start("127.0.0.1", power))


async def test_only_a_switch_that_reports_off_is_believed(emulated):
    power, spec = emulated
    kube, switch = OneSecret(bmc.PASSWORD), switch_for(spec, power_timeout="4")
    assert await fence_agent.is_on(kube, switch)
    assert power.orders == 0
    with pytest.raises(Transient, match="Timed out waiting to power OFF"):
        await fence_agent.switch_off(kube, switch)

    power.cut = lambda: setattr(power, "is_on", lambda: False)
    await fence_agent.switch_off(kube, switch)
    assert not await fence_agent.is_on(kube, switch)


async def test_a_failure_is_never_taken_for_off_and_shows_no_password():
    with bmc.ipmi("127.0.0.1", bmc.Power()) as spec:
        for switch, password, cause in (
            (switch_for(spec), "wrong-password", "Unable to obtain correct plug status"),
            (switch_for(spec | {"agent": "fence_none"}), "x", "fence_none is not installed"),
            (switch_for(spec, password_script="/bin/true"), "y", "is not allowed"),
            (switch_for(spec, ip="127.0.0.1\naction=reboot"), "z", "must be one line"),
        ):
            with pytest.raises(Transient, match=cause) as failure:
                await fence_agent.is_on(OneSecret(password * 3), switch)
            assert password * 3 not in str(failure.value)


@pytest.fixture
def command_lines(folder, monkeypatch):
    """The file that gets those of the programs which the agents run."""
    for program in ("ipmitool", "snmpget", "snmpset", "snmpwalk"):
        spy = folder / program
        spy.write_text(f'#!/bin/sh\necho "$@" >>{folder}/seen\nexec {shutil.which(program)} "$@"\n')
        spy.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder / "seen"


async def test_ipmitool_gets_no_password_on_its_command_line(command_lines):
    with bmc.ipmi("127.0.0.1", bmc.Power()) as spec:
        assert await fence_agent.is_on(OneSecret(bmc.PASSWORD), switch_for(spec))
    assert "power status" in command_lines.read_text()
    assert bmc.PASSWORD not in command_lines.read_text()


@pytest.mark.parametrize("version", ["1", "3"])
async def test_a_pdu_switches_off_with_no_secret_on_a_command_line(folder, command_lines, version):
    community, password, privacy = "hush-1", 'hush "2" # it\'s', "hush\\3 $HOME"
    kube = OneSecret(password, community=community, snmp_priv_passwd=privacy)
    with bmc.pdu(folder, community, password, privacy) as spec:
        switch = switch_for(spec, snmp_version=version, snmp_auth_prot="SHA", snmp_priv_prot="AES")
        assert await fence_agent.is_on(kube, switch)
        await fence_agent.switch_off(kube, switch)
        assert not await fence_agent.is_on(kube, switch)
    assert f"-v {version}" in command_lines.read_text()
    assert "hush" not in command_lines.read_text()
