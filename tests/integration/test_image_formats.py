"""Disks as people find them: in any usual format, packed, and behind a URL."""

import hashlib
import ipaddress
import lzma
import random
from pathlib import Path

import pytest

from iri.images import Reference, Url, parse_image
from poollet.base.errors import Lasting
from poollet.images import confinement
from poollet.images.cache import ImageCache
from poollet.images.formats import BadImage
from poollet.images.options import ImageOptions
from poollet.images.sources import require_allowed_address
from tests.lab.base import sh
from tests.lab.host import poollet
from tests.lab.web import Web

LOOPBACK = (ipaddress.ip_network("127.0.0.1/32"),)
FORMATS = {
    "raw": "raw",
    "qcow2": "qcow2",
    "vmdk": "vmdk",
    "stream.vmdk": "vmdk -osubformat=streamOptimized",
    "vhd": "vpc -oforce_size=on",
    "fixed.vhd": "vpc -oforce_size=on,subformat=fixed",
    "vhdx": "vhdx",
    "vdi": "vdi",
}


@pytest.fixture
def disk(folder):
    path = folder / "original"
    path.write_bytes(b"start" + bytes(3 << 20) + random.Random(0).randbytes((1 << 20) - 5))
    return path


@pytest.fixture
def web(folder):
    with Web(folder / "web").started() as web:
        yield web


def cache_in(folder, **options):
    return ImageCache(ImageOptions(state_dir=folder / "state", **options))


def converted(disk, kind):
    path = disk.with_name(f"disk.{kind}")
    sh("qemu-img", "convert", "-fraw", "-O", *FORMATS[kind].split(), disk, path)
    return path


def imported(folder, file):
    return cache_in(folder).add(Reference.parse("x"), {"disk": file})


def assert_same(folder, image, disk):
    assert image.size == disk.stat().st_size
    base = cache_in(folder).folder(image.digest) / image.disk_file
    sh("qemu-img", "compare", "-f", image.format, "-F", "raw", base, disk)


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_gives_the_same_disk_however_it_is_packed(folder, disk, kind):
    file = converted(disk, kind)
    assert_same(folder, imported(folder, file), disk)
    for program, ending in (("gzip", "gz"), ("xz", "xz"), ("zstd", "zst")):
        sh(program, "-1k", file)
        assert_same(folder, imported(folder, Path(f"{file}.{ending}")), disk)


def test_an_ova_gives_its_one_disk(folder, disk):
    sh("gzip", converted(disk, "stream.vmdk"))
    (folder / "vm.ovf").write_text("<Envelope/>")
    sh("tar", "-cJf", folder / "one.ova", "-C", folder, "vm.ovf", "disk.stream.vmdk.gz")
    assert_same(folder, imported(folder, folder / "one.ova"), disk)
    for members, cause in (
        (["vm.ovf"], "without a disk"),
        (["disk.stream.vmdk.gz", converted(disk, "vdi").name], "holds the disks"),
    ):
        sh("tar", "-cf", folder / "other.ova", "-C", folder, *members)
        with pytest.raises(BadImage, match=cause):
            imported(folder, folder / "other.ova")


def test_a_file_that_refers_to_another_or_is_damaged_is_refused(folder, disk):
    def made(name, *options):
        sh("qemu-img", "create", *options, folder / name, "4M")
        return folder / name

    def changed(file, offset, data):
        with file.open("r+b") as opened:
            opened.seek(offset)
            opened.write(data)
        return file

    made("split.vmdk", "-fvmdk", "-osubformat=twoGbMaxExtentSparse")
    (folder / "cut.xz").write_bytes(lzma.compress(disk.read_bytes(), preset=0)[:-99])
    causes = {
        made("flat.vmdk", "-fvmdk", "-osubformat=monolithicFlat"): "refers to other files",
        made("child.vmdk", "-fvmdk", "-Fvmdk", "-b", converted(disk, "vmdk")): "refers to another",
        folder / "split-s001.vmdk": "refers to another",
        changed(made("hollow.vmdk", "-fvmdk"), 12, bytes(8)): "refers to another",
        changed(converted(disk, "vhd"), 63, b"\4"): "refers to another",
        changed(converted(disk, "vdi"), 440, b"parent"): "qemu-img can't read it",
        made("child.qcow2", "-fqcow2", "-Fraw", "-b", disk): "names a backing",
        made("disk.qed", "-fqed"): "is a QED file",
        folder / "cut.xz": "xz can't read it",
    }
    for file, cause in causes.items():
        with pytest.raises(BadImage, match=cause):
            imported(folder, file)
    assert list((folder / "state/images").iterdir()) == []


def test_a_converter_has_no_privileges_and_has_limits():
    with confinement.confined(["sh", "-c", "id -u; id -G; ulimit -d"]) as child:
        assert child.stdout.read().split() == [b"65534", b"65534", b"1048576"]


def test_a_url_is_followed_and_checked(folder, disk, web):
    cache = cache_in(folder, image_local_addresses=LOOPBACK)
    file = converted(disk, "vhdx")
    web.redirects["/latest"] = web.serve(file)
    for algorithm in ("sha256", "sha512"):
        checksum = hashlib.new(algorithm, file.read_bytes()).hexdigest().upper()
        url = Url.parse(f"{web.url('latest')}#{algorithm}={checksum}")
        assert_same(folder, cache.pull(url), disk)
        assert cache.find(url)
    wrong = Url.parse(f"{web.url('latest')}#sha256={'0' * 64}")
    with pytest.raises(BadImage, match="not the one given"):
        cache.pull(wrong)
    assert cache.find(wrong) is None
    with pytest.raises(BadImage, match="web page"):
        cache.pull(Url.parse(web.url("")))


def test_a_url_reaches_only_what_the_operator_allows(folder, disk, web):
    web.serve(disk)
    for host in ("127.0.0.1", "localhost", "0.0.0.0", "2130706433", "[::ffff:127.0.0.1]"):
        with pytest.raises(Lasting, match="loopback or link-local"):
            cache_in(folder).pull(Url.parse(f"http://{host}:{web.port}/original"))
    with pytest.raises(Lasting, match="loopback or link-local"):
        require_allowed_address("fe80::1%lo", ImageOptions())
    assert web.asked == []

    web.redirects = {"/inward": f"http://127.0.0.2:{web.port}/", "/file": "file:///etc/hostname"}
    web.redirects["/away"] = f"http://localhost:{web.port}/original"
    allowing = cache_in(folder, image_local_addresses=LOOPBACK)
    limited = cache_in(folder, image_local_addresses=LOOPBACK, image_sources=("127.0.0.1",))
    for cache, name, cause in (
        (allowing, web.url("inward"), "loopback or link-local"),
        (allowing, web.url("file"), "no HTTP or HTTPS"),
        (limited, web.url("away"), "localhost is not among"),
        (limited, "registry.example/os:1", "registry.example is not among"),
    ):
        with pytest.raises(Lasting, match=cause):
            cache.pull(parse_image(name))
    assert limited.pull(Url.parse(web.url("original"))).size == 4 << 20


def test_an_image_is_exported_and_removed(folder, disk):
    def image(*arguments):
        return poollet("image", *arguments, f"--state-dir={folder}/state", input="")

    assert image("import", "os", converted(disk, "qcow2")).returncode == 0
    assert image("export", "os", folder / "out.vhd").returncode == 0
    assert_same(folder, imported(folder, folder / "out.vhd"), disk)
    assert "exists already" in image("export", "os", folder / "out.vhd").stderr
    assert "give --yes" in image("rm", "os").stderr
    assert image("rm", "os", "--yes").returncode == 0
    assert [entry.names for entry in cache_in(folder).entries()] == [["x:latest"]]
    assert "has no image os" in image("rm", "os", "--yes").stderr
