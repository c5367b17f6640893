"""Data outlives its host, and the deletion of a CRD."""

import pytest

from tests.lab.controller import await_status
from tests.lab.host import empty_disk
from tests.lab.images import uefi_disk
from tests.lab.keepers import Keeper

SITES = 2
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _storage(cloud):
    cloud.api.put("VolumeClass", "standard")
    cloud.ceph.offer(cloud.api)


def test_a_vm_on_a_volume_class_moves_and_outlives_its_host(cloud, folder):
    api, (first, second) = cloud.api, cloud.sites
    state = f"--state-dir={cloud.controller.flags['state_dir']}"
    cloud.operator("image", "import", "uefi", uefi_disk(folder), state)
    wish = "--volume-class=standard", "--disk=64Mi", "--class=small", "--network=net"
    cloud.operator("launch", "uefi", "db", *wish, f"--pool={first.pool}")
    db = Keeper(cloud, "db").await_boot()
    db.snapshot("create", "early")
    db.guest.run("echo precious | dd of=/dev/vda bs=1M seek=60 conv=fsync")
    cloud.operator("migrate", "db")

    second.lose_power()
    await_status(api, "MachinePool", second.pool, "state", "Offline")
    assert f"starts in pool {first.pool}" in cloud.operator("fence", second.pool, "--yes")
    assert db.await_boot().guest.run("dd if=/dev/vda bs=1M skip=60 2>&1 | head -n1") == "precious"

    db.snapshot("restore", "early", "--yes")
    not_zero = "dd if=/dev/vda bs=1M skip=60 count=1 2>/dev/null | tr -d '\\0' | wc -c"
    assert db.await_boot(2).guest.run(not_zero) == "0"
    db.delete_undo_snapshots()
    db.snapshot("delete", "early", "--yes")
    image = api.get("Volume", "db-root")["status"]["access"]["volumeAttributes"]["image"]
    assert cloud.ceph.run("rbd", "snap", "list", image) == ""


def test_deleting_a_crd_deletes_no_data(cloud):
    api = cloud.api
    spec = {"volumeClassRef": {"name": "standard"}, "resources": {"storage": "4Mi"}}
    api.put("Volume", "spare", spec=spec)
    access = await_status(api, "Volume", "spare", "state", "Available")["access"]
    cloud.machine("small", cloud.sites[0], [empty_disk("data")], image=None, power="Off")
    api.await_state("small", "Shutdown")
    small = Keeper(cloud, "small")
    small.snapshot("create", "kept")

    for name in ("volumes.storage.ironcore.dev", "machinesnapshots.poollet.dev"):
        api.delete("CustomResourceDefinition", name)
        api.await_gone("CustomResourceDefinition", name)
    assert cloud.ceph.size(access["volumeAttributes"]["image"])
    assert small.most_layers() == 2
