import pytest

from poollet.runtime.model.hardware import Hardware

MIB, GIB = 1 << 20, 1 << 30


def guest(memory=GIB, **more):
    return Hardware(cpus=2, memory=memory, machine_type="q35", **{"revision": 3} | more)


@pytest.mark.parametrize(
    ("hardware", "cpus", "memory", "why"),
    [
        (guest(), 6, 7 * GIB, ""),
        (guest(512 * MIB), 0, 0, ""),
        (guest(), -1, 0, "a running guest can't shrink"),
        (guest(), 1, -128 * MIB, "a running guest can't shrink"),
        (guest(512 * MIB), 1, 0, "it was started without headroom to grow"),
        (guest(revision=2), 0, GIB, "it was started without headroom to grow"),
        (guest(), 7, 0, "its headroom ends at 8 CPUs and 8Gi"),
        (guest(), 0, 8 * GIB, "its headroom ends at 8 CPUs and 8Gi"),
        (guest(), 0, 100 * MIB, "a running guest's memory grows by multiples of 128Mi"),
        (guest(2 * GIB, added_memory=(128 * MIB,) * 8), 1, 0, ""),
        (
            guest(2 * GIB, added_memory=(128 * MIB,) * 8),
            0,
            GIB,
            "its memory has grown 8 times since its start",
        ),
    ],
)
def test_it_says_why_it_cannot_grow_while_it_runs(hardware, cpus, memory, why):
    assert hardware.why_not_hot_plug(cpus, memory) == why
