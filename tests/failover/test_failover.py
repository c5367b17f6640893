"""A host that leads loses its power. Its Machines come back, each as it has asked."""

from pathlib import Path

import pytest

from tests.lab import tpm
from tests.lab.base import eventually
from tests.lab.host import empty_disk
from tests.lab.keepers import backup_target

LOCAL = [
    {"name": "root", "localDisk": {"image": "tiny", "sizeLimit": "1Mi"}},
    empty_disk("data", "4Mi"),
]


@pytest.mark.timeout(900)
def test_the_machines_of_a_lost_host_come_back(room):
    hosts, operator = room.hosts, room.operator
    lost = hosts.controller_leader()
    (share := room.folder / "share").mkdir()
    backup_target(hosts.api, "shelf", share)
    hosts.api.put("MachineProfile", "sealed", spec={"tpm": True})
    in_ceph = room.machine("in-ceph", lost, annotations={"poollet.dev/profile": "sealed"})
    mixed = [*LOCAL, room.ceph.volume(hosts.api, "shared")]
    local = room.machine("local", lost, failover="false", volumes=mixed)
    for command in (tpm.DEFINE, tpm.WRITE):
        tpm.ask_tpm(in_ceph, command)
    operator("snapshot", "create", "in-ceph", "before")

    assert 'its disk "root" is on its host' in operator.refused("failover", "local")
    assert "no backup" in operator.refused("failover", "local", "--from-backup")
    assert room.drill(lost)["phase"] == "Failed"
    disks = [local.disk(each) for each in ("odb", "odc")]
    write = f"for d in {' '.join(disks)}; do echo %s | dd of=$d conv=fsync,sync 2>/dev/null; done"
    local.run(write % "old")
    operator("snapshot", "create", "local", "--to=shelf")
    local.run(write % "new")
    answer = room.drill(lost)
    assert answer["phase"] == "Succeeded", answer
    assert "says that the host is on" in answer["switches"][lost.pool]
    assert "is not lost" in operator.refused("recover", "local", "--yes")

    room.start_writing(in_ceph)
    serial_log = Path(in_ceph.xml.find("devices/serial/log").get("file"))
    hosts.power_off(lost)
    synced = room.last_synced(serial_log.read_text(errors="replace"))

    in_ceph = room.await_elsewhere("in-ceph", lost).await_boot()
    assert len(room.records_in(in_ceph)) >= synced
    assert tpm.ask_tpm(in_ceph, tpm.READ).count(b"a secret".hex())
    operator("snapshot", "restore", "in-ceph", "before", "--yes")
    local = room.await_elsewhere("local", lost).await_boot()
    assert [local.run(f"head -c3 {local.disk(each)}") for each in ("odb", "odc")] == ["old", "new"]
    assert room.records_in(in_ceph.await_boot(2)) == []
    assert [power.orders > 0 for site, power in room.powers.items() if site is not lost] == [0, 0]

    room.bring_back(lost)
    eventually(lambda: "keeps the disks from before" in operator("show", "local"), every=1)
    assert not any(each.isActive() for each in lost.virt.connection.listAllDomains())
    assert "two can't" in lost.cli("orphan", "adopt", "local", "default/twin").stderr
    done = lost.cli(
        "orphan", "export", "local", newer := room.folder / "newer.raw", "--volume=data"
    )
    assert done.returncode == 0, done.stderr
    assert newer.read_bytes().startswith(b"new")
