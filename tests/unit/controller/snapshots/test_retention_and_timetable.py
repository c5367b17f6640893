"""Layers, retention and timetables."""

import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as some
from msgspec.structs import replace

from poollet.api.conditions import condition
from poollet.api.meta import LabelSelector, ObjectMeta, Ref
from poollet.api.snapshots import (
    BACKUP_DELETED,
    BackupSpec,
    MachineSnapshot,
    ScheduleSpec,
    SnapshotSpec,
    SnapshotStatus,
    Verify,
    boot_problem_of,
    booted_backup_of,
)
from poollet.controller.snapshots import retention
from poollet.controller.snapshots.timetable import Timetable
from poollet.runtime.model.layers import Layers


@given(some.lists(some.tuples(some.sampled_from("WTDRM"), some.sampled_from("abc")), max_size=40))
def test_no_change_to_the_layers_changes_a_snapshot_or_the_disk(acts):
    """Write, take, delete, restore and merge, on files that are sets of writes."""

    def content(layer):
        return set().union(*(files[each] for each in layers.chain(layer)))

    layers, files, held, disk = Layers("0", {"0": ""}), {"0": set()}, {}, set()
    for number, (act, name) in enumerate(acts, start=1):
        new = str(number)
        files[new] = set()
        if act == "W":
            files[layers.top].add(number)
            disk = disk | {number}
        elif act == "T" and name not in held:
            layers, held[name] = layers.with_snapshot(name, new), disk
        elif act == "D" and name in held:
            layers = layers.without_snapshot(name).without_unneeded()
            del held[name]
        elif act == "R" and name in held:
            layers, disk = layers.with_top(new, layers.marks[name]).without_unneeded(), held[name]
        elif act == "M" and layers.mergeable:
            merging = layers.mergeable[0]
            files[layers.parents[merging]] |= files[merging]
            layers = replace(layers, merging=merging).merged()
        assert content(layers.top) == disk
        assert {name: content(layer) for name, layer in layers.marks.items()} == held
        assert held or layers.mergeable or len(layers.parents) == 1


def series(kinds):
    """From the oldest on: done, uploading, its backup fails, failed, pending."""
    states = {"d": "Ready", "u": "Ready", "b": "Ready", "f": "Failed", "p": "Pending"}
    reasons = {"d": "Uploaded", "u": "Uploading", "b": "UploadFailed"}
    spec = SnapshotSpec(machine_ref=Ref(name="web"), backup=BackupSpec(target_ref=Ref(name="t")))
    return [
        MachineSnapshot(
            metadata=ObjectMeta(name=str(n), creation_timestamp=f"2027-01-01T00:00:0{n}Z"),
            spec=spec,
            status=SnapshotStatus(
                state=states[kind],
                conditions=[
                    condition("Ready", kind in reasons, "", "why"),
                    condition("BackedUp", kind == "d", reasons.get(kind, ""), "why"),
                ],
            ),
        )
        for n, kind in enumerate(kinds)
    ]


@pytest.mark.parametrize(
    ("kinds", "keep", "deleted", "is_failing"),
    [
        ("dddd", 2, "01", False),
        ("ddfff", 2, "23", True),
        ("dbbbb", 1, "123", True),
        ("duuuu", 1, "23", False),
        ("fbddp", 1, "012", False),
    ],
)
def test_a_failure_pushes_no_good_snapshot_out(kinds, keep, deleted, is_failing):
    assert "".join(each.name for each in retention.outdated(series(kinds), keep)) == deleted
    assert bool(retention.failure_of(series(kinds))) == is_failing


def tried(kinds):
    """Backups that have booted, failed to, or are untried. X has booted, and is deleted."""
    reasons = {"b": "Booted", "X": "Booted", "f": "BootFailed"}
    backup = BackupSpec(target_ref=Ref(name="t"), verify=Verify())
    snapshots = series("d" * len(kinds))
    for n, (kind, each) in enumerate(zip(kinds, snapshots, strict=True)):
        boot = [condition("Booted", kind != "f", reasons[kind], "why")] if kind in reasons else []
        notes = {BACKUP_DELETED: "true"} if kind == "X" else {}
        snapshots[n] = replace(
            each,
            metadata=replace(each.metadata, annotations=notes),
            spec=replace(each.spec, backup=backup),
            status=replace(each.status, conditions=each.status.conditions + boot, taken_at=str(n)),
        )
    return snapshots


@pytest.mark.parametrize(
    ("kinds", "deleted", "booted", "problem"),
    [
        ("bbb", "01", "2", ""),
        ("bbu", "0", "1", ""),
        ("bffu", "1", "0", "why"),
        ("bXf", "1", "0", "why"),
        ("Xu", "", "", ""),
    ],
)
def test_the_last_backup_that_boots_keeps_its_snapshot(kinds, deleted, booted, problem):
    snapshots = tried(kinds)
    assert "".join(each.name for each in retention.outdated(snapshots, 1)) == deleted
    assert (booted_backup_of(snapshots), boot_problem_of(snapshots)) == (booted, problem)


def timetable(cron, zone="UTC"):
    return Timetable(ScheduleSpec(selector=LabelSelector(), cron=cron, keep=1, time_zone=zone))


def test_a_time_is_due_from_its_first_instant_in_its_own_zone():
    nightly = timetable(" 0 3 * * *\n", "Europe/Berlin")
    due = datetime.datetime.fromisoformat("2027-07-01T01:00:00Z")
    assert nightly.last_by(due) == due
    assert nightly.last_by(due - datetime.timedelta(microseconds=1)) == due.replace(month=6, day=30)
    assert nightly.next_after(due) == due.replace(day=2)


@pytest.mark.parametrize(
    ("cron", "zone", "said"),
    [
        ("daily", "UTC", "no cron line"),
        ("0 0 31 2 *", "UTC", "no cron line"),
        ("0 3 * * *", "../x", "no time zone"),
    ],
)
def test_a_schedule_without_times_says_so(cron, zone, said):
    with pytest.raises(ValueError, match=said):
        timetable(cron, zone)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe"])
@pytest.mark.parametrize("cron", ["30 2 * * *", "45 1 * * *", "0,30 1-3 * * *", "*/20 * * * *"])
def test_the_times_only_go_forward_when_the_clocks_change(cron, zone):
    table = timetable(cron, zone)
    for day in ("03-14", "03-28", "04-03", "10-02", "10-31", "11-07"):
        start = datetime.datetime.fromisoformat(f"2027-{day}T00:00Z")
        for minutes in range(0, 20 * 60, 10):
            now = start + datetime.timedelta(minutes=minutes)
            assert table.last_by(now) <= now < table.next_after(now)
            assert table.next_after(table.last_by(now)) == table.next_after(now)


def test_an_hour_that_comes_twice_gives_one_snapshot():
    table = timetable("30 2 * * *", "Europe/Berlin")
    second_time = datetime.datetime.fromisoformat("2027-10-31T02:10+01:00")
    assert str(table.last_by(second_time)) == "2027-10-31 00:30:00+00:00"
    assert str(table.next_after(second_time)) == "2027-11-01 01:30:00+00:00"


@pytest.mark.parametrize(
    ("cron", "plain"),
    [
        ("@daily", "0 0 * * *"),
        ("@Weekly", "0 0 * * 7"),
        ("0 3 ? * Saturday-Sunday", "0 3 * * 0,6"),
        ("0\t3 1 january *", "0 3 1 1 *"),
        ("CRON_TZ=Asia/Tokyo 0 12 * * *", "0 3 * * *"),
    ],
)
def test_crons_other_spellings_mean_the_same(cron, plain):
    now = datetime.datetime.fromisoformat("2027-05-01T12:00Z")
    assert timetable(cron).next_after(now) == timetable(plain).next_after(now)
