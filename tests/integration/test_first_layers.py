import json

from poollet.runtime.devices.volumes.disk_folder import FirstLayers
from tests.lab.base import sh


def test_each_new_layer_is_empty_private_and_of_its_own_size_and_parent(tmp_path):
    sh("qemu-img", "create", "-fraw", tmp_path / "base.raw", "1M")
    sh("qemu-img", "create", "-fqcow2", tmp_path / "base.qcow2", "1M")
    wishes = [("base.raw", 2), ("base.raw", 2), ("base.raw", 3), ("base.qcow2", 3)] * 2
    layers = FirstLayers()
    for number, (parent, mebibytes) in enumerate(wishes):
        file = tmp_path / f"{number}.qcow2"
        layers.create(file, parent, mebibytes << 20)
        info = json.loads(sh("qemu-img", "info", "--output=json", file))
        assert (info["backing-filename"], info["virtual-size"]) == (parent, mebibytes << 20)
        assert file.stat().st_mode & 0o777 == 0o600
        sh("qemu-img", "check", file)
        sh("qemu-io", "-c", "read -P 0 0 64k", "-c", "write -P 7 0 64k", file)
