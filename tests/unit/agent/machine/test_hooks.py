from iri.v1alpha1.extension_pb2 import Details
from poollet.agent.machine.hooks import plan_hook
from poollet.api.compute import Machine
from poollet.api.operations.evictions import HOOK_PASSED, LEAVING, Eviction, Hook
from tests.unit.machines import made

EVICTION = Eviction(request="1", occasion="stop", hook=Hook(command=["bye", "$(OCCASION)"]))
MACHINE = made(
    Machine,
    "web",
    {"annotations": {LEAVING: str(EVICTION)}},
    spec={"machineClassRef": {"name": "tiny"}},
)
SENT = {"id": "1", "command": ["bye", "stop"], "timeout_seconds": 300}


def test_a_hook_passes_only_for_the_eviction_that_asked():
    earlier = plan_hook(MACHINE, Details(hook=SENT | {"id": "0"}, hook_has_passed=True))
    assert (len(earlier.calls), earlier.notes) == (1, {})
    passed = plan_hook(MACHINE, Details(hook=SENT, hook_has_passed=True))
    assert (passed.calls, passed.notes) == ([], {HOOK_PASSED: "1"})


def test_a_failure_names_the_way_out():
    (problem,) = plan_hook(MACHINE, Details(hook=SENT, hook_problem="it exited with 1")).problems
    assert "exited with 1. The annotation poollet.dev/skip-hook=true" in problem.message
