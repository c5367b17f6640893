import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from kubernetes.utils.quantity import parse_quantity

from iri.resources import DEDICATED_CORES, GPU, ONE_NUMA_NODE
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.classes import counterpart, runtime_class
from poollet.agent.pool.status import estimate_allocatable
from poollet.api.capabilities import validate_capabilities
from poollet.api.quantity import whole
from poollet.runtime.model.capacity import Core, Ledger, Node, PciDevice
from poollet.runtime.model.hardware import Tuning

classes = st.fixed_dictionaries(
    {
        "cpu": st.integers(1, 5),
        "memory": st.integers(1 << 24, 1 << 30),
        GPU: st.integers(0, 2),
        DEDICATED_CORES: st.integers(0, 1),
        ONE_NUMA_NODE: st.integers(0, 1),
    }
)
NODE_OF = {"a": 0, "b": 1, "c": 1, **{cpu: cpu // 6 for cpu in range(12)}}
HOST = Ledger(
    cpus=8,
    memory=1 << 31,
    devices=tuple(PciDevice(GPU, name, node=NODE_OF[name]) for name in "abc"),
    largest_guest=4,
    cores=tuple(Core((cpu, cpu + 1), NODE_OF[cpu]) for cpu in range(0, 12, 2)),
    nodes=(Node(0, 4, 1 << 30, 2), Node(1, 4, 1 << 30, 2)),
)


@pytest.mark.parametrize(
    ("text", "number"),
    [("64Mi", 64 << 20), ("1.5Gi", 3 << 29), ("2780Gi", 2780 << 30), ("1e9", 10**9), ("500m", 1)],
)
def test_quantities_are_rounded_up(text, number):
    assert whole(text) == number


@given(
    st.from_regex(r"[0-9]{1,4}(\.[0-9]{0,3})?([KMGTP]i|[numkKMGTP]|[eE]-?[0-9])?", fullmatch=True)
)
def test_a_quantity_is_what_kubernetes_own_library_makes_of_it(text):
    expected = math.ceil(parse_quantity(text))
    assume(expected < 1 << 63)
    assert whole(text) == expected


@pytest.mark.parametrize(
    "text", ["", "1mi", "Gi", "-1", "NaN", "Infinity", "1e999999999", "1GB", "1 Gi x"]
)
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="is no quantity"):
        whole(text)


@given(st.lists(classes))
def test_the_ledger_never_gives_more_than_the_host_has_nor_a_core_or_gpu_twice(wishes):
    admitted = []
    for wanted in wishes:
        free = HOST.without(admitted)
        if count := free.fits(wanted):
            admitted.append(got := free.allot(wanted))
            assert HOST.without(admitted).fits(wanted) == count - 1
            assert len(got.tuning.cores) >= wanted["cpu"] * wanted[DEDICATED_CORES]
            assert HOST.fits(got.resources)
            if wanted[ONE_NUMA_NODE]:
                assert {NODE_OF[e] for e in (*got.gpus, *got.tuning.cores)} <= {got.tuning.node}
    taken = [each for machine in admitted for each in (*machine.gpus, *machine.tuning.cores)]
    assert len(taken) == len(set(taken))
    left = HOST.without(admitted)
    assert min(min(each.cpus, each.memory) for each in (left, *left.nodes)) >= 0


def test_a_resized_guest_keeps_its_cores_and_its_node():
    wanted = {"cpu": 2, "memory": 1 << 24, DEDICATED_CORES: 1, ONE_NUMA_NODE: 1}
    present = Tuning(cores=(10, 11), node=1)
    assert HOST.allot(wanted, present).tuning == present
    assert HOST.allot(wanted | {"cpu": 4}, present).tuning.cores == (10, 11, 6, 7)


def test_without_a_ledger_each_machine_takes_its_share_from_every_class():
    assert estimate_allocatable({"s": 8, "l": 2}, ["s", "l", "gone"]) == {"s": 3, "l": 0}


def test_a_class_maps_to_its_namesake_else_to_its_only_equal():
    def mapped(name, **offered):
        available = [
            iri.MachineClassStatus(machine_class=runtime_class(each, {"cpu": cpu}))
            for each, cpu in offered.items()
        ]
        found = counterpart(runtime_class(name, {"cpu": 1}), available)
        return found and found.machine_class.name

    assert mapped("a", a=1, b=1) == "a"
    assert mapped("a", a=2, b=1) == "b"
    assert mapped("a", b=1, c=1) is None


@pytest.mark.parametrize(
    ("capabilities", "error"),
    [
        ({"cpu": 1, "memory": "1Gi", "other": 1}, ""),
        ({"cpus": 2, "memory": "1Gi"}, "lack cpu; did you mean cpu for cpus?"),
        ({"cpu": 1, "Memory": "1Gi"}, "lack memory; did you mean memory for Memory?"),
        ({"cpu": 1, "memory": 2048}, "2048 bytes, below the least of 16Mi; did you mean 2048Mi?"),
        ({"cpu": 1, "memory": "4"}, "did you mean 4Gi?"),
        ({"cpu": 1, "memory": "512m"}, "did you mean 512Mi?"),
        ({"cpu": 1, "memory": "10GB"}, "did you mean 10Gi?"),
        ({"cpu": 0, "memory": "1Gi"}, "it has no cpu"),
        ({"cpu": 1, "memory": "1Gi", "poollet.dev/nic-rate": "100m"}, "100M is 100 million"),
        ({"cpu": 1, "memory": "1Gi", "disk-iops": 1}, "did you mean poollet.dev/disk-iops?"),
    ],
)
def test_a_slip_in_a_class_is_named_with_what_was_meant(capabilities, error):
    found = validate_capabilities(capabilities)
    assert found.endswith(error)
    assert bool(found) == bool(error)
