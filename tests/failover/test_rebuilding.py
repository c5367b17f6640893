"""The only voter is lost for good. Another host takes its place, and no guest notices."""

import json
import os
import subprocess

import pytest

from tests.lab.base import eventually
from tests.lab.keepers import PASSWORD, backup_target
from tests.lab.rack import rack
from tests.lab.standalone import User
from tests.lab.virt import Guest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def launch(hosts, site):
    hosts.operator("launch", "idler", "idle", "--memory=64Mi", f"--pool={site.pool}")
    return Guest(site.virt, hosts.api.status("idle")["machineID"].rpartition("/")[2])


def operator_at(site, folder):
    return User(folder, (site.state / "kubeconfig").read_text().replace("127.0.0.1", site.address))


def test_a_new_host_begins_from_the_backup_on_a_target(folder):
    with rack(folder) as hosts:
        first, second, new = hosts.sites
        second.type(first.cli("token", "create").stdout)
        guest = launch(hosts, second.start())
        domain = guest.domain.ID()
        (share := folder / "share").mkdir()
        backup_target(hosts.api, "shelf", share)
        hosts.api.patch("BackupTarget", "shelf", spec={"controlPlane": True})
        eventually(lambda: hosts.api.get("BackupTarget", "shelf")["status"]["controlPlaneBackup"])
        hosts.power_off(first)

        keys = {"RESTIC_REPOSITORY": str(share), "RESTIC_PASSWORD": PASSWORD.decode()}
        dump = "restic dump --no-lock --tag poollet-control-plane latest /control-plane.tar"
        file = folder / "control-plane.tar"
        file.write_bytes(subprocess.check_output(dump.split(), env=os.environ | keys))
        assert new.cli("backup", "restore", file).returncode == 0
        new.start(standalone="true", standalone_address="0.0.0.0:6443")
        second.type(new.cli("token", "create").stdout)
        second.restart()

        operator = operator_at(new, folder)
        operator("launch", "idler", "later", "--memory=64Mi", "--pool=host-2")
        eventually(lambda: json.loads(operator("show", "idle", "-ojson"))["state"] == "Running")
        assert guest.domain.ID() == domain


def test_the_second_of_two_members_takes_over_by_a_reset(folder):
    with rack(folder, 2) as hosts:
        first, second = hosts.sites
        hosts.add_member(second)
        guest = launch(hosts, second)
        domain = guest.domain.ID()
        eventually(lambda: hosts.roles(second) == {"host-1": "leader", "host-2": "standby"})
        hosts.operator("list")  # by which it learns of the second
        hosts.power_off(first)

        second.stop()
        done = second.cli("control-plane", "reset", "--yes")
        assert done.returncode == 0, done.stderr
        second.start()
        eventually(lambda: hosts.roles(second) == {"host-2": "leader"})
        assert "idle" in hosts.operator("list")

        hosts.power_on(first)
        first.await_log("the control plane has begun anew")
        eventually(lambda: not (first.state / "kubeconfig").exists())
        operator_at(second, folder)("launch", "idler", "later", "--memory=64Mi", "--pool=host-1")
        assert guest.domain.ID() == domain
