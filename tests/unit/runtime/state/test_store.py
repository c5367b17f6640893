import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from poollet.base.errors import Fatal
from poollet.runtime.model import stored
from poollet.runtime.model.hardware import Hardware
from poollet.runtime.model.ownership import Confirmed, Orphaned, Unconfirmed
from poollet.runtime.state.store import Store
from tests.lab.base import ROOT
from tests.unit import vms

FIXTURES = ROOT / "tests/fixtures"


def test_a_database_of_schema_1_opens_whole(tmp_path):
    (record,) = Store(Path(shutil.copy(FIXTURES / "schema-1.db", tmp_path))).records.values()
    assert (record.class_name, record.hostname, record.ignition) == ("small", "web", b"{}")
    assert (record.power_on, record.generation, record.labels) == (False, 3, {"a": "b"})
    assert record.hardware == Hardware(
        2, 1 << 30, "pc-q35-7.2", ("0000:3b:00.0",), True, True, (9,)
    )
    assert [(d.name, d.port, d.leaving) for d in record.devices] == [
        ("eth0", 2, False),
        ("root", 3, False),
        ("old", 4, True),
    ]
    assert record.devices[2].volume.connection.secret_data == {"userKey": b"key"}
    # What a guest knows its devices by is derived, and must stay as well.
    assert record.mac(record.devices[0]) == "02:e3:3e:b6:8a:4e"
    assert record.efi_vars[0].value == "v"


def test_a_database_from_a_newer_release_is_refused_and_left_as_it_is(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as newer:
        newer.execute(f"PRAGMA user_version={stored.SCHEMA + 1}")
    before = (tmp_path / "db").read_bytes()
    with pytest.raises(Fatal, match="from a newer poollet"):
        Store(tmp_path / "db")
    assert (tmp_path / "db").read_bytes() == before


def test_a_database_is_copied_before_it_is_migrated(tmp_path):
    Store(Path(shutil.copy(FIXTURES / "schema-1.db", tmp_path / "machines.db")))
    copy = tmp_path / "machines.schema-1.db"
    with closing(sqlite3.connect(copy)) as kept:
        assert kept.execute("PRAGMA user_version").fetchone() == (1,)
    assert (len(Store(copy).records), copy.stat().st_mode & 0o777) == (1, 0o600)


@pytest.mark.parametrize(
    ("older_fields", "ownership"),
    [
        ({"orphan": True, "vouched_in_boot": ""}, Orphaned()),
        ({"orphan": False, "vouched_in_boot": "boot"}, Confirmed("boot")),
        ({"orphan": False, "vouched_in_boot": ""}, Unconfirmed()),
    ],
)
def test_ownership_is_read_from_the_fields_of_older_records(older_fields, ownership):
    document = json.loads(stored.encode(vms.record())) | older_fields
    del document["ownership"]
    assert stored.decode(json.dumps(document)).ownership == ownership


def test_a_restore_that_had_begun_under_schema_2_is_finished():
    restore = {"requested_at": 1, "snapshot_id": "s", "has_begun": True, "replaces_all_disks": True}
    older = {"restore": restore, "restored": {"requested_at": 0, "problem": ""}}
    record = stored.decode(json.dumps(json.loads(stored.encode(vms.record())) | older))
    assert (record.open_restore.stage, record.restore.snapshot_id) == ("Committed", "s")
