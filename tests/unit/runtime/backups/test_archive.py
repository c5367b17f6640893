"""Which parts of backups a host may remove from a target."""

import datetime

from poollet.restic.repository import Stored
from poollet.runtime.backups.archive import Retention, finished, outdated

NOW = datetime.datetime(2030, 1, 31, tzinfo=datetime.UTC)


def backup(name, uploader, days_old=0, vm="web"):
    """Its files, and its manifest."""
    time = NOW - datetime.timedelta(days=days_old)
    tags = [f"id={name}", f"vm={vm}", f"uploader={uploader}", "series=nightly"]
    files = Stored(f"{name} files of {uploader}", time, [*tags, "part=files"])
    needs = ["part=manifest", f"needs={files.id}"]
    return [files, Stored(f"{name} manifest of {uploader}", time, tags + needs)]


def removed_by(uploader, parts, keep=0):
    return outdated(parts, Retention("web", uploader, "nightly", keep), NOW)


def test_a_late_clean_up_leaves_what_the_machines_new_host_is_storing():
    given_up, under_way = backup("a", "old")[0], backup("a", "new")[0]
    assert removed_by("old", [given_up, under_way]) == [given_up]


def test_what_a_dead_host_left_goes_after_a_week():
    recent, old = backup("a", "dead", 6)[0], backup("b", "dead", 8)[0]
    assert removed_by("me", [recent, old, *backup("c", "dead", 99, vm="other")]) == [old]


def test_a_backup_that_lacks_a_part_is_not_listed_and_pushes_no_whole_one_out():
    oldest, whole, broken = backup("a", "me", 2), backup("b", "me", 1), backup("c", "me")[1:]
    assert finished(oldest + whole + broken) == [oldest[1], whole[1]]
    assert removed_by("me", oldest + whole + broken, keep=1) == oldest
