import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from poollet.base.errors import Fatal
from poollet.runtime.model.hardware import Hardware
from poollet.runtime.state.store import MIGRATIONS, Store

FIXTURES = Path(__file__).parents[1] / "fixtures"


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
        newer.execute(f"PRAGMA user_version={len(MIGRATIONS) + 1}")
    before = (tmp_path / "db").read_bytes()
    with pytest.raises(Fatal, match="from a newer poollet"):
        Store(tmp_path / "db")
    assert (tmp_path / "db").read_bytes() == before


def test_a_database_is_copied_before_it_is_migrated(tmp_path, monkeypatch):
    path = Path(shutil.copy(FIXTURES / "schema-1.db", tmp_path / "machines.db"))
    with monkeypatch.context() as later:
        later.setattr(
            "poollet.runtime.state.store.MIGRATIONS", [*MIGRATIONS, "DELETE FROM machines"]
        )
        assert not Store(path).records
    copy = tmp_path / "machines.schema-1.db"
    assert (len(Store(copy).records), copy.stat().st_mode & 0o777) == (1, 0o600)
