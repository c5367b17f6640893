"""The embedded control plane looks after itself."""

import datetime
import json
import os
import ssl
import subprocess
import tarfile
from pathlib import Path

import pytest
from cryptography import x509

from poollet.base.errors import Fatal
from poollet.controlplane.programs import find_programs
from poollet.options import BackupOptions
from tests.e2e.test_commands import kubectl
from tests.lab.base import call, eventually, sh
from tests.lab.cluster import Cluster
from tests.lab.controller import await_status
from tests.lab.host import as_flags, poollet
from tests.lab.keepers import PASSWORD, backup_target
from tests.lab.standalone import Standalone


def listed(folder):
    return json.loads(poollet("backup", "list", f"--state-dir={folder}", "-o", "json").stdout)


class Hasty(Cluster):
    CERTIFICATE_LIFE = datetime.timedelta(seconds=24)

    def api_server_flags(self):
        return super().api_server_flags() | {"etcd-compaction-interval": "1s"}


def test_it_renews_its_certificates_compacts_its_store_and_keeps_the_newest_backups(folder):
    options = BackupOptions(state_dir=folder, backup_interval=1, backup_keep=2)
    with Hasty(folder, options).started() as cluster:
        by_hand = poollet("backup", "create", f"--state-dir={folder}").stdout.strip()
        address = "127.0.0.1", int(cluster.server.rpartition(":")[2])
        first = x509.load_pem_x509_certificate(ssl.get_server_certificate(address).encode())
        eventually(
            lambda: datetime.datetime.now(datetime.UTC) > first.not_valid_after_utc, every=0.5
        )
        kubectl(cluster.kubeconfig, "create", "serviceaccount", "late")
        cluster.api.put("Namespace", "late")  # whose default account the controller manager makes
        eventually(lambda: cluster.api.inside("late").get("ServiceAccount", "default"))

        command = call(find_programs(print))["etcdctl"], *cluster.etcd_access, "get", "x", "--rev=2"
        eventually(lambda: b"compacted" in subprocess.run(command, capture_output=True).stderr)
        eventually(lambda: len(listed(folder)) == 3)
        assert by_hand in [each["path"] for each in listed(folder)]


def test_its_backups_reach_a_target_and_doctor_tells_while_they_do_not(folder, virt):
    def doctor():
        return poollet("doctor", *as_flags(host.flags)).stdout

    (share := folder / "share").mkdir()
    with Standalone(folder, virt).started() as host:
        assert "its backups are only on this host" in doctor()
        host.api.secret("precious", {"key": b"data"})
        made = Path(host.cli("backup", "create").stdout.strip())
        backup_target(host.api, "offsite", share)
        host.api.patch("BackupTarget", "offsite", spec={"controlPlane": True})
        await_status(host.api, "BackupTarget", "offsite", "controlPlaneBackup", made.name)
        backup_target(host.api, "unmounted", folder / "missing")
        host.api.patch("BackupTarget", "unmounted", spec={"controlPlane": True})
        said = doctor()
        assert "its backups reach offsite" in said
        assert "has not reached BackupTarget unmounted" in said
    dump = "restic dump --no-cache --tag poollet-control-plane latest /control-plane.tar >back.tar"
    settings = {"RESTIC_REPOSITORY": str(share), "RESTIC_PASSWORD": PASSWORD.decode()}
    sh("sh", "-c", dump, cwd=folder, env=os.environ | settings)
    assert (folder / "back.tar").read_bytes() == made.read_bytes()


def test_a_damaged_backup_is_refused_and_changes_nothing(folder):
    def cli(*arguments):
        return poollet("backup", *arguments, f"--state-dir={folder}")

    def state():
        return {path: path.stat().st_mtime_ns for path in cluster.folder.rglob("*")}

    with Cluster(folder).started() as cluster:
        cluster.api.put("Secret", "kept")
        backup = folder / cli("create").stdout.strip()
    assert "is poollet running?" in cli("create").stderr
    sound, before = backup.read_bytes(), state()
    with tarfile.open(backup) as archive:
        middle = archive.getmember("etcd.db").offset_data + 9000
    flipped = sound[:middle] + bytes([sound[middle] ^ 1]) + sound[middle + 1 :]
    for content in (b"", b"junk" * 999, sound[: len(sound) // 2], flipped):
        (folder / "damaged").write_bytes(content)
        refused = cli("restore", folder / "damaged")
        assert "is damaged or no backup, so nothing was changed" in refused.stderr
        assert (refused.returncode, state()) == (1, before)
    assert backup.stat().st_mode & 0o777 == 0o600

    # On a new host, the keys come back too.
    assert poollet("backup", "restore", backup, f"--state-dir={folder / 'new'}").returncode == 0
    with Cluster(folder / "new").started() as restored:
        assert restored.authority.certificate == cluster.authority.certificate
        assert restored.api.get("Secret", "kept")


def test_after_a_restore_no_machine_is_bound_that_may_have_a_vm_somewhere(folder):
    with Cluster(folder).started() as cluster:
        cluster.api.put("Machine", "waiting", spec={"machineClassRef": {"name": "tiny"}})
        backup = poollet("backup", "create", f"--state-dir={folder}").stdout.strip()
    poollet("backup", "restore", backup, f"--state-dir={folder}")
    with Cluster(folder).started() as cluster:
        annotations = cluster.api.get("Machine", "waiting")["metadata"]["annotations"]
        assert "it comes from a backup" in annotations["poollet.dev/hold"]

    cluster.folder.rename(folder / "lost")
    with pytest.raises(Fatal, match="a restore was cut off"):
        Cluster(folder)
