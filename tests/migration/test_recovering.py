"""A host without a PowerSwitch is fenced by hand, and its Machines come back from their backups."""

import libvirt
import pytest

from tests.lab.base import eventually
from tests.lab.controller import await_status
from tests.lab.host import empty_disk
from tests.lab.keepers import backup_target

SITES = 2


def write(machine, text):
    guest = machine.guest
    guest.run(f"echo {text} | dd of={guest.disk('odb')} conv=fsync,sync 2>/dev/null")


@pytest.mark.slow
def test_machines_with_local_disks_come_back_by_a_command_and_by_themselves(cloud, folder):
    api, operator, (doomed, other) = cloud.api, cloud.operator, cloud.sites
    backup_target(api, "shelf", folder)
    disks = [empty_disk("data", "4Mi")]
    opted_in = {"annotations": {"poollet.dev/failover": "from-backup"}}
    machines = [
        cloud.machine("by-hand", doomed, disks),
        cloud.machine("unaided", doomed, disks, metadata=opted_in),
    ]
    cloud.machine("unsaved", doomed, image="idler")
    for machine in machines:
        machine.await_boot()
        for text in ("old", "mid"):
            write(machine, text)
            operator("snapshot", "create", machine.name, text, "--to=shelf")
        write(machine, "new")
    addresses = [each.address for each in machines]

    doomed.lose_power()
    await_status(api, "MachinePool", doomed.pool, "state", "Offline")
    assert "may still run it" in operator.refused("recover", "by-hand", "--yes")
    said = operator("fence", doomed.pool, "--yes")
    assert "`poollet recover by-hand`" in said
    assert "`poollet recover unaided`" not in said
    assert "has no backup" in operator.refused("recover", "unsaved", "--yes")
    assert "is recovered from its backup of 20" in operator("recover", "by-hand", "--yes")

    for machine in machines:
        api.await_state(machine.name, "Running")
        assert machine.site is other
        guest = machine.await_boot().guest
        assert guest.run(f"head -c3 {guest.disk('odb')}") == "mid"
    assert [each.address for each in machines] == addresses

    doomed.start()
    api.await_state("unsaved", "Running")
    eventually(lambda: "keeps the disks from before" in operator("show", "by-hand"), every=1)
    assert [each.state_on(doomed) for each in machines] == [libvirt.VIR_DOMAIN_SHUTOFF] * 2
    done = doomed.cli("orphan", "export", "by-hand", folder / "newer.raw", "--volume=data")
    assert done.returncode == 0, done.stderr
    assert (folder / "newer.raw").read_bytes().startswith(b"new")
