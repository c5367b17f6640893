import asyncio

import pytest

from poollet.base.errors import Fatal
from poollet.controlplane.etcd_versions import prepare_data


def test_a_copy_is_kept_before_each_minor_version_and_none_is_skipped(tmp_path):
    (tmp_path / "etcd").mkdir()
    for content, version in [("a", (3, 5, 16)), ("b", (3, 5, 21)), ("c", (3, 6, 0))]:
        (tmp_path / "etcd/db").write_text(content)
        asyncio.run(prepare_data(tmp_path, version))
    kept = {each.parent.name: each.read_text() for each in tmp_path.glob("etcd-before-*/db")}
    assert kept == {"etcd-before-3.5": "a", "etcd-before-3.6": "c"}
    for version in [(3, 5, 16), (3, 8, 0)]:
        with pytest.raises(Fatal, match=r"etcd 3\.6 wrote"):
            asyncio.run(prepare_data(tmp_path, version))
