"""Disks as people find them: in any usual format, packed, and behind a URL."""

import gzip
import hashlib
import ipaddress
import lzma
import random
from pathlib import Path

import pytest

from iri.images import Reference, Url, parse_image
from poollet.base.errors import Lasting
from poollet.images.cache import ImageCache
from poollet.images.converting import confinement
from poollet.images.converting.formats import BadImage
from poollet.images.fetching.sources import require_allowed_address
from poollet.images.options import ImageOptions
from tests.lab.base import eventually, process, sh
from tests.lab.host import poollet
from tests.lab.web import Web

LOOPBACK = (ipaddress.ip_network("127.0.0.1/32"),)
FORMATS = {
    "raw": "raw",
    "qcow2": "qcow2",
    "packed.qcow2": "qcow2 -c",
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
        assert child.stdout.read().split() == [b"65534", b"65534", b"1179648"]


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


def test_a_redirect_is_followed_wherever_curl_follows_it(folder, disk, web):
    cache = cache_in(folder, image_local_addresses=LOOPBACK)
    web.serve(disk, "größe 1.img")
    web.redirects = {f"/{n}": f"{n + 1}" for n in range(30)}
    web.redirects["/30"] = "/größe 1.img".encode().decode("latin-1")
    for web.redirect_status in (300, 301, 302, 303, 307, 308):
        assert_same(folder, cache.pull(Url.parse(web.url("0"))), disk)


def test_a_signed_url_is_pulled_and_never_shown(folder, disk, web):
    def image(*arguments):
        flags = f"--state-dir={folder}/state", "--image-local-addresses=127.0.0.1/32"
        done = poollet("image", *arguments, *flags)
        assert "secret" not in done.stdout + done.stderr
        return done.stdout + done.stderr

    plain = web.serve(disk)
    signed = f"{plain}?signature=secret{'a' * 2000}"
    assert "is sha256:" in image("pull", signed)
    assert web.asked[-1].endswith("a" * 2000)
    assert plain in image("list")
    assert plain in image("list", "-ojson")
    assert "has no image" in image("rm", signed + "b")
    assert "removed" in image("rm", plain)
    image("pull", signed)
    assert f"deleted {plain}" in image("prune")


@pytest.mark.parametrize(
    "kind", ["qcow2", "packed.qcow2", "vmdk", "stream.vmdk", "vhd", "vhdx", "vdi"]
)
def test_a_file_that_is_cut_short_is_refused_or_has_all_its_data(folder, disk, kind):
    whole = converted(disk, kind).read_bytes()
    chance = random.Random(kind)
    refused = 0
    for size in (len(whole) // 2, len(whole) - 4096, *chance.sample(range(512, len(whole)), 6)):
        (folder / "cut").write_bytes(whole[:size])
        try:
            assert_same(folder, imported(folder, folder / "cut"), disk)
        except BadImage:
            refused += 1
    assert refused


def test_half_a_raw_disk_is_refused_also_from_a_server_that_tells_no_length(folder, web):
    web.tells_length = False
    cache = cache_in(folder, image_local_addresses=LOOPBACK)
    for label in ("gpt", "dos"):
        sh("truncate", "-s8M", disk := web.folder / label)
        sh("sfdisk", disk, input=f"label: {label}\n,\n")
        assert cache.pull(Url.parse(web.url(label))).size == 8 << 20
        sh("truncate", "-s4M", disk)
        with pytest.raises(BadImage, match="cut short"):
            cache.pull(Url.parse(web.url(label)))


def test_a_vhd_has_the_size_that_it_names_whoever_made_it(folder):
    (disk := folder / "original").write_bytes(b"end".rjust(8 << 20, b"\0"))
    content = bytearray(converted(disk, "vhd").read_bytes())
    for start in (0, len(content) - 512):
        footer = memoryview(content)[start : start + 512]
        footer[28:32], footer[56:60], footer[64:68] = b"vbox", bytes([0, 240, 4, 17]), bytes(4)
        footer[64:68] = (~sum(footer) & 0xFFFFFFFF).to_bytes(4)
    (folder / "vbox.vhd").write_bytes(content)
    assert_same(folder, imported(folder, folder / "vbox.vhd"), disk)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"VMA\0\0\0\0\1".ljust(4096, b"\0"), "Proxmox"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "Git LFS"),
        (b' {"error": "expired"}', "JSON"),
        ("<!DOCTYPE html><p>Größe".encode("utf-8-sig").ljust(1024), "web page"),
        ("<html>".encode("utf-16"), "web page"),
        (b"Not Found\n", "text file"),
    ],
    ids=range(6),
)
def test_what_is_no_disk_is_refused_by_name(folder, content, name):
    (folder / "file").write_bytes(content)
    with pytest.raises(BadImage, match=name):
        imported(folder, folder / "file")


def test_a_disk_that_a_vm_has_open_is_refused(folder, disk):
    qemu = "qemu-system-x86_64", "-S", "-display", "none", "-nic", "none", "-drive"
    with process(*qemu, f"file={disk},format=raw,if=virtio", log=folder / "log"):
        eventually(lambda: f":{disk.stat().st_ino} 100 101" in Path("/proc/locks").read_text())
        with pytest.raises(BadImage, match="a running VM has"):
            imported(folder, disk)
    assert_same(folder, imported(folder, disk), disk)


def test_an_ova_is_read_as_its_descriptor_says_and_checked_by_its_manifest(folder, disk):
    content = converted(disk, "stream.vmdk").read_bytes()
    files = {
        "vm.ovf": b'<Envelope xmlns="urn:ovf" xmlns:o="urn:ovf"><References>'
        b'<File o:id="a" o:href="my%20disk" o:chunkSize="70000"/>'
        b'<File o:id="b" o:href="tools.img"/></References>'
        b'<DiskSection><Disk o:fileRef="a"/><Disk o:diskId="blank"/></DiskSection></Envelope>',
        "my disk.000000000": content[:70000],
        "my disk.000000001": content[70000:],
        "tools.img": b"a floppy",
    }

    def packed(algorithm, line, changes):
        sums = (
            line.format(algorithm.upper(), n, hashlib.new(algorithm, c).hexdigest())
            for n, c in files.items()
        )
        members = {
            n: c for n, c in (files | changes | {"vm.mf": "".join(sums).encode()}).items() if c
        }
        for name, data in members.items():
            (folder / name).write_bytes(data)
        sh("tar", "-cf", "vm.ova", *members, cwd=folder)
        return folder / "vm.ova"

    for algorithm, line in (("sha1", "{}({})= {}\n"), ("sha256", "{} ({}) = {}\r\n")):
        assert_same(folder, imported(folder, packed(algorithm, line, {})), disk)
        for changes, cause in (
            ({"my disk.000000001": content[70000:-1] + b"x"}, "does not match"),
            ({"my disk.000000001": None}, "lacks"),
        ):
            with pytest.raises(BadImage, match=cause):
                imported(folder, packed(algorithm, line, changes))


@pytest.mark.parametrize("bits", [16, 32])
@pytest.mark.parametrize("kind", ["raw", "qcow2"])
def test_a_fat_partition_means_uefi_only_if_it_has_the_folder_efi(folder, bits, kind):
    (disk := folder / "original").write_bytes(b"\xfa boot code")
    sh("truncate", "-s40M", disk)
    sh("sfdisk", disk, input="label: dos\nstart=2048, type=c, bootable\n")
    sh("mkfs.vfat", f"-F{bits}", "--offset=2048", disk, 38 << 10)
    for name, boot in (("::DOS", "BIOS"), ("::EFI", "UEFI")):
        sh("mmd", "-i", f"{disk}@@1M", name)
        digest = imported(folder, converted(disk, kind)).digest
        assert {each.digest: each.boot for each in cache_in(folder).entries()}[digest] == boot


def test_bytes_after_gzip_and_a_long_window_of_zstd_are_taken(folder, disk):
    (folder / "signed.gz").write_bytes(gzip.compress(disk.read_bytes(), 1) + b"# signature\n")
    assert_same(folder, imported(folder, folder / "signed.gz"), disk)
    sh("sh", "-c", "zstd -1 --long=30 <original >long.zst", cwd=folder)
    assert_same(folder, imported(folder, folder / "long.zst"), disk)


def test_a_container_disk_with_a_zstd_layer_is_pulled(folder, disk, registry):
    (folder / "disk").mkdir()
    disk = disk.rename(folder / "disk/os.img")
    sh("tar", "--zstd", "-cf", "layer", "disk", cwd=folder)
    name = registry.push_container("zstd", (folder / "layer").read_bytes())
    image = cache_in(folder, insecure_registry=(registry.address,)).pull(parse_image(name))
    assert image.files == ("base.raw",)
    assert_same(folder, image, disk)


def test_a_sparse_file_costs_only_its_data(folder, disk):
    sh("truncate", "-s1000G", disk)
    sh("dd", f"of={disk}", "bs=1", "seek=900G", "conv=notrunc", input="far out")
    seen = []
    image = cache_in(folder).add(
        Reference.parse("x"), {"disk": disk}, progress=lambda *each: seen.append(each)
    )
    assert len(seen) == 3
    assert_same(folder, image, disk)
