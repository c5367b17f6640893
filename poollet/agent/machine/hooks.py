"""From the hook that a leaving Machine asks for to the runtime's, and back to an answer. Pure."""

from typing import NamedTuple

from iri import keys
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.machine.calls import Call, UpdateCall
from poollet.agent.machine.reporting.problems import Problem
from poollet.api.compute import Machine
from poollet.api.operations.evictions import HOOK_PASSED, SKIP_HOOK, eviction_of, open_hook
from poollet.api.reasons import MachineReason


class HookPlan(NamedTuple):
    """The calls to make for a hook, and what the Machine is to show of it."""

    calls: list[Call]
    problems: list[Problem]
    notes: dict[str, str]  # the Machine's annotations that answer it


def plan_hook(machine: Machine, details: extension.Details | None) -> HookPlan:
    wanted = _message_of(machine)
    call = UpdateCall(extension.Update(hook=wanted))
    if not wanted.id:
        calls: list[Call] = [call] if details and details.hook.id else []
        waits = [_waits(machine, "its fleet's controller")] if machine.deleting else []
        return HookPlan(calls, waits, {})
    if not details:
        return HookPlan([], [_failed(machine, "the runtime runs no commands in guests")], {})
    if details.hook != wanted:
        return HookPlan([call], [_waits(machine, "its hook")], {})
    if details.hook_problem:
        return HookPlan([], [_failed(machine, details.hook_problem)], {})
    notes = {HOOK_PASSED: wanted.id} if details.hook_has_passed else {}
    return HookPlan([], [_waits(machine, "its hook")], notes)


def _message_of(machine: Machine) -> extension.Hook:
    eviction = eviction_of(machine)
    hook = open_hook(machine)
    if not (eviction and hook):
        return extension.Hook()
    command = [each.replace("$(OCCASION)", eviction.occasion) for each in hook.command]
    return extension.Hook(
        id=eviction.request, command=command, timeout_seconds=hook.timeout_seconds
    )


def _waits(machine: Machine, what: str) -> Problem:
    message = f"{machine.name} is leaving, and waits for {what}"
    return Problem(keys.READY, MachineReason.LEAVING, message, is_routine=True)


def _failed(machine: Machine, why: str) -> Problem:
    message = (
        f"{machine.name} is leaving, and its hook has failed: {why}. "
        f"The annotation {SKIP_HOOK}=true lets it go anyway"
    )
    return Problem(keys.READY, MachineReason.HOOK_FAILED, message)
