"""The last release's snapshots, clones, retained disks and backups open under today's code."""

from tests.lab.base import eventually
from tests.lab.host import POOLLET, empty_disk
from tests.lab.keepers import backup_target
from tests.lab.standalone import Standalone
from tests.upgrade.release import RELEASED_POOLLET, run

ROOT = {"name": "root", "localDisk": {"image": "tiny"}}


def test_they_are_restored_merged_and_undeleted_and_the_target_is_adopted(folder, virt):
    def released(*arguments):
        run(RELEASED_POOLLET, *arguments, f"--kubeconfig={host.state_dir}/kubeconfig")

    def write(device, text):
        guest.run(f"echo {text} | dd of={guest.disk(device)} conv=fsync,sync")

    def read(name, volume, *snapshot):
        host.operator("export", name, folder / "disk.raw", f"--volume={volume}", *snapshot)
        text = (folder / "disk.raw").read_bytes().rstrip(b"\0").decode().strip()
        (folder / "disk.raw").unlink()
        return text

    def set_volumes(*names):
        disks = [empty_disk(name, device=f"od{'bc'[n]}") for n, name in enumerate(names)]
        api.patch("Machine", "web", spec={"volumes": [ROOT, *disks]})
        api.await_devices("web", "root", *names)

    (share := folder / "share").mkdir()
    host = Standalone(folder, virt, gc_vm_graceful_shutdown_timeout="3s")
    host.command = [RELEASED_POOLLET, "run"]
    with host.started():
        api = host.api
        host.import_tiny_guest("tiny")
        api.put("MachineClass", "tiny", capabilities={"cpu": 1, "memory": "160Mi"})
        api.put("Machine", "web", spec={"machineClassRef": {"name": "tiny"}, "volumes": [ROOT]})
        api.await_state("web", "Running")
        guest = host.guest("web").await_boot()
        set_volumes("data", "spare")
        write("odc", "retained")
        set_volumes("data")
        backup_target(api, "shelf", share)
        write("odb", "first")
        released("snapshot", "create", "web", "first", "--to=shelf")
        write("odb", "second")
        released("snapshot", "create", "web", "second")
        released("clone", "web", "twin", "--snapshot=second")
        released("stop", "twin")
        write("odb", "now")
        qemu, config = guest.qemu, (share / "config").read_bytes()

        host.stop()
        host.command = [POOLLET, "run"]
        host.launch().await_log("registered", 2)
        host.operator("snapshot", "create", "web", "third", "--to=shelf")
        assert (guest.qemu, (share / "config").read_bytes()) == (qemu, config)
        assert api.get("BackupTarget", "shelf")["status"]["repositoryID"]
        host.operator("snapshot", "delete", "web", "first", "--yes")
        host.operator("stop", "web")
        host.operator("delete", "web", "twin", "--yes")
        for name in ("web", "twin"):
            host.operator("undelete", name)
        assert read("web", "data") == "now"
        assert read("twin", "data") == read("web", "data", "--snapshot=second") == "second"
        host.operator("snapshot", "restore", "web", "first", "--from=shelf", "--yes")
        assert read("web", "data") == "first"
        set_volumes("data", "spare")
        eventually(lambda: read("web", "spare") == "retained", every=1)
