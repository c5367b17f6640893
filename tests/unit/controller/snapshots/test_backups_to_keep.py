from types import SimpleNamespace

import pytest

from poollet.api.meta import LabelSelector
from poollet.api.snapshots import ScheduleSpec, Verify
from poollet.controller.snapshots.retention import backups_to_keep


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
