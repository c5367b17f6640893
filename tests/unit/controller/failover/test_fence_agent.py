import pytest

from poollet.api.failover import PowerSwitch, PowerSwitchSpec
from poollet.api.meta import Key, Ref
from poollet.base.errors import Lasting
from poollet.controller.failover.fence_agent import input_for
from poollet.kube.client import named

SPEC = PowerSwitchSpec(machine_pool_ref=Ref(name="pool"), agent="fence_x", options={"ip": "bmc"})
SWITCH = PowerSwitch(metadata=named(Key("", "switch")), spec=SPEC)


def test_the_action_comes_last_and_quotes_survive():
    given, _ = input_for(SWITCH, {"password": '"quoted"'}, "off")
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
    ],
)
def test_no_option_chooses_the_action_or_runs_a_program(option):
    with pytest.raises(Lasting):
        input_for(SWITCH, option, "status")
