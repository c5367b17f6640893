from types import SimpleNamespace

import pytest

from poollet.api.meta import LabelSelector, Ref
from poollet.api.snapshots import BackupSpec, ScheduleSpec, Verify
from poollet.controller.snapshots.retention import backups_to_keep, pushed_out_by


@pytest.mark.parametrize(
    ("verify", "asked", "booted", "kept"),
    [
        (None, 1, [False], 1),
        (Verify(), 0, [True], 0),
        (Verify(), 7, [False, True], 7),
        (Verify(), 1, [True], 2),
        (Verify(), 7, [True, False], 0),
        (Verify(), 7, [], 0),
    ],
)
def test_the_last_backup_that_has_booted_never_expires(verify, asked, booted, kept):
    spec = ScheduleSpec(
        selector=LabelSelector(), cron="@daily", keep=1, keep_backups=asked, verify=verify
    )
    series = [SimpleNamespace(made_at=n, name="", has_booted=each) for n, each in enumerate(booted)]
    assert backups_to_keep(series, spec) == kept


def backed_up(night, keep=2, series="nightly", target="shelf", machine="a", has_backup=True):
    backup = BackupSpec(target_ref=Ref(name=target), series=series, keep=keep)
    return SimpleNamespace(
        made_at=night,
        name="",
        has_backup=has_backup,
        spec=SimpleNamespace(backup=backup),
        status=SimpleNamespace(machine_uid=machine),
    )


@pytest.mark.parametrize(
    ("newest", "nights"),
    [
        (backed_up(4), [1]),
        (backed_up(4, keep=1), [1, 2]),
        (backed_up(4, keep=3), []),
        (backed_up(4, keep=0), []),
        (backed_up(4, has_backup=False), []),
        (backed_up(4, series=""), []),
        (backed_up(4, target="offsite"), []),
        (backed_up(4, machine="b"), []),
    ],
)
def test_a_backup_pushes_out_only_older_ones_of_its_series(newest, nights):
    series = [backed_up(1), backed_up(2), backed_up(3, has_backup=False), newest, backed_up(5)]
    assert [each.made_at for each in pushed_out_by(newest, series)] == nights
