import pytest
from msgspec.structs import replace

from poollet.api.failover import PowerSwitch, PowerSwitchSpec
from poollet.api.meta import Key, Ref
from poollet.base.errors import Lasting
from poollet.controller.failover.fence_input import input_for
from poollet.kube.client import named

SPEC = PowerSwitchSpec(machine_pool_ref=Ref(name="pool"), agent="fence_x", options={"ip": "bmc"})
SWITCH = PowerSwitch(metadata=named(Key("", "switch")), spec=SPEC)


def test_the_action_comes_last_and_quotes_survive():
    given = input_for(SWITCH, {"password": '"quoted"'}, "off").stdin
    assert given == b'ip="bmc"\npassword=""quoted""\naction=off\n'


@pytest.mark.parametrize(
    "option",
    [
        {"Action": "reboot"},
        {"password-script": "/bin/sh"},
        {"ipmitool_path": "/bin/sh"},
        {"debug_file": "/etc/passwd"},
        {"password": "x\naction=reboot"},
        {"a=b": "c"},
        {"hexadecimal-kg": "00ff"},
    ],
)
def test_no_option_chooses_the_action_or_runs_a_program(option):
    with pytest.raises(Lasting):
        input_for(SWITCH, option, "status")


def by(agent):
    return replace(SWITCH, spec=replace(SPEC, agent=agent))


@pytest.mark.parametrize(
    "name", ["community", "passwd", "password", "snmp_priv_passwd", "snmp-priv-passwd"]
)
def test_an_snmp_agent_is_told_no_secret(name):
    given = input_for(by("fence_ipdu"), {name: "hush"}, "off")
    assert b"hush" not in given.stdin
    assert given.snmp_conf.endswith(' "hush"\n')


def test_the_agent_that_cannot_keep_its_password_is_refused():
    with pytest.raises(Lasting, match="use fence_vmware_rest"):
        input_for(by("fence_vmware"), {"password": "hush"}, "off")
