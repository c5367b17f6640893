"""Commands in a guest, by its agent. All that it answers is a tenant's."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import libvirt
import libvirt_qemu
import msgspec

from poollet.base.errors import describe
from poollet.runtime.hypervisor.connections import Connections
from poollet.runtime.hypervisor.errors import LibvirtFailure

T = TypeVar("T")
_TIMEOUT = 20  # seconds
_REFUSAL = "unable to execute QEMU agent command"  # libvirt has no code for it in all versions
_BLOCKED = re.compile(r"[Cc]ommand guest-exec\S* has been disabled")


class NotRunnable(LibvirtFailure):
    """The agent has answered that it can't start the command, or knows no such process."""


class Ended(NamedTuple):
    """How a command has ended."""

    has_succeeded: bool
    how: str


class _Started(msgspec.Struct):
    pid: int


class _Status(msgspec.Struct, rename="kebab"):
    exited: bool
    exitcode: int | None = None
    err_data: bytes = b""


class Commands:
    """Starts them, and asks for their end."""

    def __init__(self, hypervisor: Connections, machine_id: str) -> None:
        self._hypervisor = hypervisor
        self._id = machine_id

    async def start(self, command: Sequence[str]) -> int:
        arguments = {"path": command[0], "arg": list(command[1:]), "capture-output": True}
        return (await self._ask("guest-exec", arguments, _Started)).pid

    async def outcome(self, process: int) -> Ended | None:
        """None while it runs."""
        status = await self._ask("guest-exec-status", {"pid": process}, _Status)
        if not status.exited:
            return None
        how = "it was killed" if status.exitcode is None else f"it exited with {status.exitcode}"
        lines = status.err_data.decode(errors="replace").strip().splitlines()
        if lines:
            how += f": {lines[-1][:200]!r}"
        return Ended(status.exitcode == 0, how)

    async def _ask(self, command: str, arguments: object, answer: type[T]) -> T:
        request = json.dumps({"execute": command, "arguments": arguments})

        def work(connection: libvirt.virConnect) -> T:
            subject = connection.lookupByUUIDString(self._id)
            try:
                reply = libvirt_qemu.qemuAgentCommand(subject, request, _TIMEOUT, 0)
                return msgspec.convert(json.loads(reply)["return"], answer)
            except libvirt.libvirtError as error:
                if _REFUSAL in str(error) and _BLOCKED.search(str(error)):
                    raise NotRunnable(
                        f"the guest's agent blocks {command}: on Red Hat's relatives, "
                        "allow it in /etc/sysconfig/qemu-ga"
                    ) from None
                if _REFUSAL in str(error):
                    raise NotRunnable(describe(error).partition("': ")[2][:200]) from None
                raise
            except (ValueError, LookupError, TypeError, msgspec.ValidationError):
                raise NotRunnable("the guest agent's answer makes no sense") from None

        return await self._hypervisor.call(work, f"commands of {self._id}")
