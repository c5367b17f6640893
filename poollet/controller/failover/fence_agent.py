"""Runs a program of fence-agents."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from poollet.api.core import Secret
from poollet.api.failover import PowerSwitch
from poollet.api.meta import Key
from poollet.base.errors import Lasting, Transient, describe
from poollet.base.files import as_text
from poollet.base.programs import ProgramFailed, output_of
from poollet.controller.failover.fence_input import AgentInput, input_for
from poollet.kube.client import Kube

_STATUS_OFF = 2  # an agent's exit status


async def is_on(kube: Kube, switch: PowerSwitch) -> bool:
    return await _run(kube, switch, "status")


async def switch_off(kube: Kube, switch: PowerSwitch) -> None:
    """Returns only if the switch then reports "off" in a call of its own."""
    await _run(kube, switch, "off")
    if await is_on(kube, switch):
        raise Transient(f"{switch} was told to switch off, and still says that the host is on")


async def _run(kube: Kube, switch: PowerSwitch, action: str) -> bool:
    """Gives False for the status "off"."""
    secret: dict[str, str] = {}
    try:
        secret = await _secret_of(kube, switch)
        given = input_for(switch, secret, action)
        with _environment_for(given) as environment:
            await output_of(
                switch.spec.agent,
                given=given.stdin,
                environment=os.environ | environment,
                deadline=switch.spec.timeout_seconds,
            )
    except Transient as error:
        if action == "status" and _says_off(error):
            return False
        cause = describe(error).split(" ERROR: ", 1)[-1]  # less Python's warnings
        for value in filter(None, secret.values()):
            cause = cause.replace(value, "…")
        raise Transient(f"{switch} fails: {cause[-600:]}") from None
    return True


@contextlib.contextmanager
def _environment_for(given: AgentInput) -> Iterator[dict[str, str]]:
    if not given.snmp_conf:
        yield given.environment
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "snmp.conf").write_text(given.snmp_conf)
        yield given.environment | {"SNMPCONFPATH": folder, "SNMP_PERSISTENT_DIR": folder}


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
