from poollet.api.compute import Machine
from poollet.api.operations.resizes import RESIZE, Resize, refusal_of, resize_of
from tests.unit.machines import made

GROWING = Resize(disks={"data": ("1Gi", "2Gi")})


def machine(annotation, message=""):
    condition = {"type": "VolumesReady", "status": "False", "reason": "X", "message": message}
    return made(
        Machine,
        "web",
        {"annotations": {RESIZE: annotation}},
        spec={"machineClassRef": {"name": "tiny"}},
        status={"conditions": [condition]},
    )


def test_a_malformed_annotation_undoes_nothing():
    assert resize_of(machine(GROWING.annotations[RESIZE])) == GROWING
    assert resize_of(machine("[")) == Resize()


def test_only_a_problem_of_a_resized_disk_is_a_refusal():
    assert refusal_of(machine("", 'volume "data" has no space'), GROWING)
    assert not refusal_of(machine("", 'volume "logs" has no space'), GROWING)
