"""The rules of a migration that real hosts here can't show."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from iri.migrations import Outcome, Stage
from poollet.api.meta import Ref
from poollet.api.operations.migrations import MachineMigration, MigrationSpec, MigrationStatus, Side
from poollet.base.errors import Transient
from poollet.controller.migrations.progress import Hosts, phase_of
from poollet.runtime.host.capabilities import own_cpu
from poollet.runtime.migrations import vm_files
from poollet.runtime.migrations.admission import admit, check_cpu
from poollet.runtime.migrations.file_transfer import _next_chunk
from poollet.runtime.migrations.messages import Offer, Running
from poollet.runtime.model import stored
from poollet.runtime.model.migration import Migration
from tests.unit.vms import record


def host_with(model, *features, usable=("Skylake-Server",)):
    listed = "".join(f"<feature policy='require' name='{name}'/>" for name in features)
    models = "".join(f"<model usable='yes'>{name}</model>" for name in usable)
    return (
        f"<domainCapabilities><cpu><mode name='host-model'><model>{model}</model>{listed}</mode>"
        f"<mode name='custom'>{models}<model usable='no'>EPYC</model></mode></cpu>"
        "</domainCapabilities>"
    )


ICELAKE = host_with("Icelake-Server", "ss", "vmx")


@pytest.mark.parametrize(
    ("guest", "target", "cause"),
    [
        (Running("kvm", "", own_cpu(ICELAKE), False), host_with("Icelake-Server", "ss"), "vmx"),
        (Running("kvm", "", own_cpu(ICELAKE), False), host_with("EPYC", "ss", "vmx"), "EPYC"),
        (Running("kvm", "EPYC", [], False), ICELAKE, "can't run the CPU model EPYC"),
        (Running("qemu", "Skylake-Server", [], False), ICELAKE, "has KVM"),
    ],
)
def test_a_guest_does_not_move_live_onto_another_cpu(guest, target, cause):
    with pytest.raises(Transient, match=cause):
        check_cpu(guest, "kvm", target)


def test_it_does_onto_the_same_cpu_or_with_a_shared_model():
    same = host_with("Icelake-Server", "vmx", "ss")
    assert check_cpu(Running("kvm", "", own_cpu(ICELAKE), False), "kvm", same) is None
    assert check_cpu(Running("kvm", "Skylake-Server", [], False), "kvm", host_with("X")) is None


async def test_a_record_of_a_later_schema_is_refused():
    offer = Offer(stored.encode(record()), "", [], 0, None, False, schema=stored.SCHEMA + 1)
    with pytest.raises(Transient, match="older than the source's"):
        await admit(None, None, offer, None)


@pytest.mark.parametrize("name", ["../other/disk.raw", "/etc/passwd", "volumes/../../x"])
def test_a_file_stays_in_the_vms_folder(name, tmp_path):
    with pytest.raises(Transient, match="outside"):
        vm_files.inside(tmp_path, name)


@given(st.lists(st.tuples(st.integers(0, 3 << 20), st.binary(min_size=1, max_size=99)), max_size=4))
def test_chunks_give_a_sparse_file_back(writes):
    size = 4 << 20
    with open(os.memfd_create("disk"), "w+b", buffering=0) as file:
        file.truncate(size)
        for offset, data in writes:
            os.pwrite(file.fileno(), data, offset)
        copy, offset, count = bytearray(size), 0, 0
        while chunk := _next_chunk(file, offset, size):
            offset, count = chunk.offset + len(chunk.data), count + 1
            copy[chunk.offset : offset] = chunk.data
        assert copy == os.pread(file.fileno(), size, 0)
    assert count <= 2 * len(writes)


@pytest.mark.parametrize("is_arriving", [False, True])
@pytest.mark.parametrize("stage", Stage)
def test_a_domain_alone_never_tells_who_has_the_guest(stage, is_arriving):
    migration = Migration(id="1", name="default/a", is_arriving=is_arriving, stage=stage)
    rebuilt = stored.without_secrets(record(migration=migration)).migration
    assert rebuilt.interrupted().concluded(Outcome.CANCELLED).stage is Stage.UNDECIDED


def test_a_dry_run_has_passed_on_the_targets_word_even_if_the_source_did_not_hear_it():
    sides = {"source": Side(stage=Stage.STAYED), "target": Side(stage=Stage.ABSENT, succeeded=True)}
    migration = MachineMigration(
        spec=MigrationSpec(machine_ref=Ref(name="web"), dry_run=True),
        status=MigrationStatus(source_pool="a", target_pool="b", **sides),
    )
    assert phase_of(migration, Hosts(set(), set()), has_machine=True).reason == "WouldMove"
