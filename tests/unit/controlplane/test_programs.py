"""Which etcd a standalone host gets, and with what it restores a backup."""

import pytest

from poollet.base.errors import Fatal
from poollet.controlplane import programs


@pytest.fixture
def installed(monkeypatch, tmp_path):
    """Gives the packages that would be installed on a host of that architecture."""

    async def on(architecture, *on_path):
        asked = []

        async def from_conda_forge(packages, _set_condition):
            asked.extend(packages)
            return tmp_path

        monkeypatch.setattr("platform.machine", lambda: architecture)
        monkeypatch.setattr("shutil.which", lambda name: name in on_path and f"/bin/{name}")
        monkeypatch.setattr(programs, "from_conda_forge", from_conda_forge)
        await programs.find_programs(print)
        return [name for name in asked if name.startswith("etcd")]

    return on


async def test_each_architecture_gets_an_etcd_that_is_built_for_it(installed):
    assert await installed("x86_64") == ["etcd=3.4.16"]  # which wrote the release's data
    assert await installed("aarch64") == ["etcd=3.7.4"]
    assert await installed("ppc64le", "etcd", "etcdctl") == []
    with pytest.raises(Fatal, match="put etcd and etcdctl on PATH"):
        await installed("ppc64le")


def test_etcdutl_restores_where_there_is_one(tmp_path):
    found = {name: tmp_path / name for name in ("etcd", "etcdctl")}
    assert programs.restore_program(found).name == "etcdctl"
    (tmp_path / "etcdutl").touch()
    assert programs.restore_program(found).name == "etcdutl"
