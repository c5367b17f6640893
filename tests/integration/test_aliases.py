"""Each built-in alias, against a mirror that has its publisher's layout and kind of list."""

import json

import pytest
from msgspec.structs import replace

from poollet.base.errors import Fatal
from poollet.client.images.aliases import url_of
from poollet.client.images.catalogue import BUILT_IN
from tests.lab.web import Web

RIGHT, OTHER = "ab" * 32, "cd" * 32
ALIASES = {each.name: each for each in BUILT_IN}
CORE = "https://builds.example/prod/44.20260829.3.1/fedora-coreos-44.20260829.3.1-"


def stream(*architectures):
    def disk(name, checksum):
        return {"disk": {"location": CORE + name, "sha256": checksum, "uncompressed-sha256": OTHER}}

    def artifacts(each):
        qemu = {"formats": {"qcow2.xz": disk(f"qemu.{each}.qcow2.xz", RIGHT)}}
        openstack = {"formats": {"qcow2.xz": disk(f"openstack.{each}.qcow2.xz", OTHER)}}
        return {"artifacts": {"qemu": qemu, "openstack": openstack}}

    return json.dumps({"architectures": {each: artifacts(each) for each in architectures}})


# An alias, an architecture, the file that it means, and the mirror's files in that one's folder.
LAYOUTS = [
    (
        "debian/13",
        "aarch64",
        "cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-arm64.qcow2",
        {
            "SHA512SUMS": f"{OTHER * 2}  debian-13-generic-arm64.qcow2\n"
            f"{RIGHT * 2}  debian-13-genericcloud-arm64.qcow2\n"
        },
    ),
    (
        "ubuntu/24.04",
        "x86_64",
        "cloud-images.ubuntu.com/releases/24.04/release/ubuntu-24.04-server-cloudimg-amd64.img",
        {"SHA256SUMS": f"{RIGHT} *ubuntu-24.04-server-cloudimg-amd64.img\r\n"},
    ),
    (
        "rocky/9",
        "aarch64",
        "dl.rockylinux.org/pub/rocky/9/images/aarch64/Rocky-9-GenericCloud-Base.latest.aarch64.qcow2",
        {
            "Rocky-9-GenericCloud-Base.latest.aarch64.qcow2.CHECKSUM": "# Rocky: 5 bytes\n"
            f"SHA256 (Rocky-9-GenericCloud-Base.latest.aarch64.qcow2) = {RIGHT}\n"
        },
    ),
    (
        "alma/10",
        "x86_64",
        "repo.almalinux.org/almalinux/10/cloud/x86_64/images/"
        "AlmaLinux-10-GenericCloud-latest.x86_64.qcow2",
        {"CHECKSUM": f"{RIGHT}  AlmaLinux-10-GenericCloud-latest.x86_64.qcow2\n"},
    ),
    (
        "fedora/44",
        "x86_64",
        "dl.fedoraproject.org/pub/fedora/linux/releases/44/Cloud/x86_64/images/"
        "Fedora-Cloud-Base-Generic-44-1.7.x86_64.qcow2",
        {
            "Fedora-Cloud-Base-Generic-44-1.7.x86_64.qcow2": "",
            "Fedora-Cloud-Base-UEFI-UKI-44-1.7.x86_64.qcow2": "",
            "Fedora-Cloud-44-1.7-x86_64-CHECKSUM": "-----BEGIN PGP SIGNED MESSAGE-----\n\n"
            f"SHA256 (Fedora-Cloud-Base-UEFI-UKI-44-1.7.x86_64.qcow2) = {OTHER}\n"
            f"SHA256 (Fedora-Cloud-Base-Generic-44-1.7.x86_64.qcow2) = {RIGHT}\n",
        },
    ),
    (
        "alpine/3.22",
        "x86_64",
        "dl-cdn.alpinelinux.org/alpine/v3.22/releases/cloud/"
        "alpine-3.22.10-x86_64-uefi-cloudinit-r0.qcow2",
        {
            "nocloud_alpine-3.22.9-x86_64-uefi-cloudinit-r0.qcow2": "",
            "nocloud_alpine-3.22.9-x86_64-uefi-cloudinit-r0.qcow2.sha512": OTHER * 2,
            "alpine-3.22.10-x86_64-uefi-cloudinit-r0.qcow2": "",
            "alpine-3.22.10-x86_64-uefi-cloudinit-r0.qcow2.sha512": f"{RIGHT * 2}\n",
            "alpine-3.22.10-x86_64-uefi-cloudinit-metal-r0.qcow2": "",
        },
    ),
]


@pytest.fixture
def mirror(folder):
    with Web(folder / "web").started() as web:
        yield web


def on(mirror, name, place, files):
    (mirror.folder / place).mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (mirror.folder / place / file).write_text(text)
    alias = ALIASES[name]
    return replace(alias, checksums=alias.checksums.replace("https://", mirror.url("")))


@pytest.mark.parametrize(
    ("name", "architecture", "path", "files"), LAYOUTS, ids=[each[0] for each in LAYOUTS]
)
def test_it_gives_the_newest_file_with_its_checksum(mirror, name, architecture, path, files):
    alias = on(mirror, name, path.rpartition("/")[0], files)
    pinned = f"{mirror.url(path)}#sha256={RIGHT}", f"{mirror.url(path)}#sha512={RIGHT * 2}"
    assert url_of(alias, architecture) in pinned


def test_coreos_goes_by_its_stream_and_what_is_missing_is_named(mirror):
    files = {"stable.json": stream("x86_64", "aarch64")}
    alias = on(mirror, "fedora-coreos/stable", "builds.coreos.fedoraproject.org/streams", files)
    assert url_of(alias, "aarch64") == f"{CORE}qemu.aarch64.qcow2.xz#sha256={RIGHT}"
    with pytest.raises(Fatal, match=r"does not list fedora-coreos-\*-qemu.riscv64"):
        url_of(alias, "riscv64")
    with pytest.raises(Fatal, match="SHA512SUMS can't be used: File not found"):
        url_of(on(mirror, "debian/12", "", {}), "x86_64")
