import gzip
import io
import json
import os
import tarfile
import tracemalloc

import pytest

from iri.images import Reference
from poollet.base.errors import Transient
from poollet.images.cache import ImageCache
from poollet.images.options import ImageOptions
from tests.lab.base import sh, unique
from tests.lab.host import poollet

LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"


@pytest.fixture
def cache(folder, registry):
    return ImageCache(ImageOptions(state_dir=folder, insecure_registry=(registry.address,)))


def pulled(cache, name):
    image = cache.pull(Reference.parse(name))
    return {file: (cache.folder(image.digest) / file).read_bytes() for file in image.files}


def archive(*entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in entries:
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return gzip.compress(packed.getvalue())


def test_the_older_media_types(cache, registry):
    layers = {"rootfs.v1alpha1.rootfs": b"r", "vmlinuz.v1alpha1.vmlinuz": b"k"}
    layers["initramfs.v1alpha1.initramfs"] = b"i"
    name = registry.push("old", layers, "quiet", "config.v1alpha1+json")
    assert pulled(cache, name) == {"base.raw": b"r", "kernel": b"k", "initramfs": b"i"}
    assert cache.find(Reference.parse(name)).command_line == "quiet"


def test_an_index_gives_the_variant_of_this_host(cache, registry):
    ours = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    name = registry.push_index("multi", {"s390x": {"rootfs": b"no"}, ours: {"rootfs": b"yes"}})
    assert pulled(cache, name) == {"base.raw": b"yes"}
    with pytest.raises(Transient, match=f"no variant for {ours}"):
        pulled(cache, registry.push_index("foreign", {"s390x": {"rootfs": b"no"}}))


def test_a_container_disk_gives_its_disk_and_no_entry_becomes_a_path(cache, registry, folder):
    sh("qemu-img", "create", "-f", "qcow2", folder / "disk", "1G")
    disk = (folder / "disk").read_bytes()
    layer = archive(("../../evil", b"x"), ("disk/link", "/etc/passwd"), ("./disk/os.img", disk))
    name = registry.push("container", {LAYER: layer})
    assert pulled(cache, name) == {"base.qcow2": disk}
    assert cache.find(Reference.parse(name)).size == 1 << 30
    assert list(folder.parent.glob("evil")) == list(folder.rglob("evil")) == []
    with pytest.raises(Transient, match="nor a containerDisk"):
        pulled(cache, registry.push("application", {LAYER: archive(("bin/sh", b"x"))}))


@pytest.mark.parametrize("option", ["backing_file=other,backing_fmt=raw", "data_file=other"])
def test_a_qcow2_that_names_another_file_is_refused(cache, registry, folder, option):
    (folder / "other").write_bytes(bytes(512))
    sh("qemu-img", "create", "-f", "qcow2", "-o", option, "disk", "1M", cwd=folder)
    with pytest.raises(Transient, match="names a backing or data file"):
        pulled(cache, registry.push("sly", {"rootfs": folder / "disk"}))
    assert cache.entries() == []


@pytest.mark.parametrize("damage", [lambda data: data[::-1], lambda data: data[:-1]])
def test_a_damaged_download_is_never_taken_and_can_be_tried_again(cache, registry, folder, damage):
    content = os.urandom(4096)
    name = registry.push(unique("damaged"), {"rootfs": content})
    registry.stored(content).write_bytes(damage(content))
    with pytest.raises(Transient, match="does not match its digest"):
        pulled(cache, name)
    assert list((folder / "images").iterdir()) == []
    registry.stored(content).write_bytes(content)
    assert pulled(cache, name) == {"base.raw": content}


def test_a_pull_streams(cache, registry):
    name = registry.push("large", {"rootfs": os.urandom(1 << 20) * 64})
    tracemalloc.start()
    try:
        assert cache.pull(Reference.parse(name)).size == 64 << 20
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_ten_machines_cause_one_download_and_prune_spares_what_they_rest_on(host, api, registry):
    content = os.urandom(8 << 20)
    name = registry.push("shared", {"rootfs": content})
    for number in range(10):
        host.machine(f"web-{number}", image=name, power="Off")
    for number in range(10):
        api.await_devices(f"web-{number}", "root")
    assert registry.downloads(content) == 1

    host.cli("image", "pull", registry.guest, f"--insecure-registry={registry.address}")
    (host.state_dir / "disk").write_bytes(b"mine")
    host.cli("image", "import", "mine", host.state_dir / "disk")

    def cached():
        listed = json.loads(host.cli("image", "list", "-o", "json").stdout)
        return {each["names"][0]: each["disks"] for each in listed}

    assert cached() == {name: 10, registry.guest: 0, "mine:latest": 0}
    assert f"deleted {registry.guest}" in host.cli("image", "prune").stdout
    assert cached() == {name: 10, "mine:latest": 0}
    host.cli("image", "prune", "--all")
    assert cached() == {name: 10}


def test_importing_a_file_of_another_kind_names_the_cause(folder):
    (folder / "disk.gz").write_bytes(gzip.compress(b"PK\x03\x04"))
    ended = poollet("image", "import", "x", folder / "disk.gz", f"--state-dir={folder}")
    assert (ended.returncode, len(ended.stderr.splitlines())) == (1, 1)
    assert "is a zip file: unpack" in ended.stderr
