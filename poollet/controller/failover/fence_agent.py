"""Runs a program of fence-agents. Its password is on no command line of ours."""

import os
import re
from pathlib import Path

from poollet.api.core import Secret
from poollet.api.failover import PowerSwitch
from poollet.api.meta import Key
from poollet.base.errors import Lasting, Transient, describe
from poollet.base.files import as_text
from poollet.base.programs import ProgramFailed, output_of
from poollet.kube.client import Kube

_STATUS_OFF = 2  # an agent's exit status
# By these, an option would choose the action, run a program, or write or log a password.
_FORBIDDEN = re.compile(
    r"action|option|.*(script|path|file)|ssh_options|(use_)?sudo|verbose.*|debug"
)
# These run ipmitool, and would put the password on its command line.
_BY_IPMITOOL = re.compile(r"fence_(ipmilan(plus)?|ilo[345]|idrac|imm)")
_IPMITOOL = Path(__file__).with_name("ipmitool.sh")


async def is_on(kube: Kube, switch: PowerSwitch) -> bool:
    return await _run(kube, switch, "status")


async def switch_off(kube: Kube, switch: PowerSwitch) -> None:
    """Returns only if the switch then reports "off" in a call of its own."""
    await _run(kube, switch, "off")
    if await is_on(kube, switch):
        raise Transient(f"{switch} was told to switch off, and still says that the host is on")


def input_for(
    switch: PowerSwitch, secret: dict[str, str], action: str
) -> tuple[bytes, dict[str, str]]:
    """For the agent's standard input, and for its environment."""
    options = switch.spec.options | secret
    for name, value in options.items():
        plain = name.lower().replace("-", "_")
        if not re.fullmatch(r"[a-z0-9_]{1,64}", plain) or _FORBIDDEN.fullmatch(plain):
            raise Lasting(f"the option {name[:64]!r} is not allowed")
        if not value.isprintable():
            raise Lasting(f"the option {name} must be one line of text")
    environment = {}
    if _BY_IPMITOOL.fullmatch(switch.spec.agent):
        former_name = options.pop("passwd", "")
        environment["IPMITOOL_PASSWORD"] = options.pop("password", former_name)
        options["ipmitool_path"] = str(_IPMITOOL)
    # The agents take a value's outer quotes off, so each gets a pair to lose.
    lines = [f'{name}="{value}"' for name, value in options.items()]
    return "\n".join([*lines, f"action={action}", ""]).encode(), environment


async def _run(kube: Kube, switch: PowerSwitch, action: str) -> bool:
    """Gives False for the status "off"."""
    secret: dict[str, str] = {}
    try:
        secret = await _secret_of(kube, switch)
        given, environment = input_for(switch, secret, action)
        await output_of(
            switch.spec.agent,
            given=given,
            environment=os.environ | environment,
            deadline=switch.spec.timeout_seconds,
        )
    except Transient as error:
        if action == "status" and _says_off(error):
            return False
        cause = describe(error).split(" ERROR: ", 1)[-1]  # less Python's warnings
        for value in filter(None, secret.values()):
            cause = cause.replace(value, "…")
        raise Transient(f"{switch} fails: {cause[-300:]}") from None
    return True


def _says_off(error: Transient) -> bool:
    """A program that can't start may end with that status too."""
    return (
        isinstance(error, ProgramFailed) and error.status == _STATUS_OFF and b"OFF" in error.output
    )


async def _secret_of(kube: Kube, switch: PowerSwitch) -> dict[str, str]:
    if not (ref := switch.spec.secret_ref):
        return {}
    if not (secret := await kube.get(Secret, Key(ref.namespace, ref.name))):
        raise Lasting(f"there is no Secret {ref.namespace}/{ref.name}")
    # One that was made from a file ends in a newline.
    return {name: as_text(value).rstrip("\r\n") for name, value in secret.data.items()}
