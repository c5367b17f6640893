"""What a fence agent is given, so that no secret reaches a command line. Pure."""

import re
from dataclasses import dataclass
from pathlib import Path

from poollet.api.failover import PowerSwitch
from poollet.base.errors import Lasting

# By these, an option would choose the action, run a program, or write or show a secret.
_FORBIDDEN = re.compile(
    r"action|option|.*(script|path|file)|ssh_options|(use_)?sudo|verbose.*|debug|hexadecimal_kg"
)
# These agents run another program, and would put their secrets on its command line.
_BY_IPMITOOL = re.compile(r"fence_(ipmilan(plus)?|ilo[345]|idrac|imm)")
_BY_SNMP = re.compile(r"fence_(.*_snmp|cisco_mds|emerson|ibmblade|ifmib|intelmodular|(i|lindy)pdu)")
_IN_SNMP_CONF = {
    "community": "defCommunity",
    "passwd": "defAuthPassphrase",
    "password": "defAuthPassphrase",
    "snmp_priv_passwd": "defPrivPassphrase",
}
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class AgentInput:
    """For one run of a fence agent."""

    stdin: bytes
    environment: dict[str, str]
    snmp_conf: str


def input_for(switch: PowerSwitch, secret: dict[str, str], action: str) -> AgentInput:
    if switch.spec.agent == "fence_vmware":
        raise Lasting("fence_vmware puts its password on a command line; use fence_vmware_rest")
    options = switch.spec.options | secret
    _validate(options)
    environment, snmp_conf = {}, ""
    if _BY_IPMITOOL.fullmatch(switch.spec.agent):
        former_name = options.pop("passwd", "")
        environment["IPMITOOL_PASSWORD"] = options.pop("password", former_name)
        options["ipmitool_path"] = str(_HERE / "ipmitool.sh")
    if _BY_SNMP.fullmatch(switch.spec.agent):
        for name, value in options.items():
            if setting := _IN_SNMP_CONF.get(name.replace("-", "_")):
                escaped = re.sub(r'["\\]', r"\\\g<0>", value)
                snmp_conf += f'{setting} "{escaped}"\n'
                # The agent chooses SNMP's version and security by which secrets there are.
                options[name] = "in-snmp.conf"
        for program in ("snmpget", "snmpset", "snmpwalk"):
            options[f"{program}_path"] = f"{_HERE / 'snmp.sh'} {program}"
    # The agents take a value's outer quotes off, so each gets a pair to lose.
    lines = [f'{name}="{value}"' for name, value in options.items()]
    return AgentInput("\n".join([*lines, f"action={action}", ""]).encode(), environment, snmp_conf)


def _validate(options: dict[str, str]) -> None:
    for name, value in options.items():
        plain = name.lower().replace("-", "_")
        if not re.fullmatch(r"[a-z0-9_]{1,64}", plain) or _FORBIDDEN.fullmatch(plain):
            raise Lasting(f"the option {name[:64]!r} is not allowed")
        if not value.isprintable():
            raise Lasting(f"the option {name} must be one line of text")
