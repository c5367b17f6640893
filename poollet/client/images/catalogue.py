"""The built-in aliases, and how to read a publisher's lists. Pure."""

import fnmatch
import json
import re
from collections.abc import Iterable
from urllib.parse import unquote

from poollet.api.images import AliasSpec

_DEBIAN_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_HEX = r"[0-9a-fA-F]{64}(?:[0-9a-fA-F]{64})?"
_GNU_LINE = re.compile(rf"^[ \t]*(?P<hex>{_HEX})(?:[ \t]+\*?(?P<name>\S.*?))?[ \t]*$", re.M)
_BSD_LINE = re.compile(rf"^[ \t]*SHA(?:256|512) ?\((?P<name>.+)\) ?= ?(?P<hex>{_HEX})\b", re.M)
_LINK = re.compile(r"""href=["']([^"'?#]+)["']""", re.IGNORECASE)
_LIST = re.compile(r"(CHECKSUM|SHA(256|512)SUMS)$")


def _for_each(versions: str, name: str, checksums: str, file: str) -> list[AliasSpec]:
    return [
        AliasSpec(
            name=f"{name}/{each}",
            checksums=checksums.replace("{v}", each),
            file=file.replace("{v}", each),
        )
        for each in versions.split()
    ]


BUILT_IN = [
    *_for_each(
        "9 10",
        "alma",
        "https://repo.almalinux.org/almalinux/{v}/cloud/{arch}/images/CHECKSUM",
        "AlmaLinux-{v}-GenericCloud-latest.{arch}.qcow2",
    ),
    *_for_each(
        "3.22 3.23 3.24",
        "alpine",
        "https://dl-cdn.alpinelinux.org/alpine/v{v}/releases/cloud/",
        "*alpine-{v}.*-{arch}-uefi-cloudinit-r?.qcow2",
    ),
    *(
        AliasSpec(
            name=f"debian/{version}",
            checksums=f"https://cloud.debian.org/images/cloud/{codename}/latest/SHA512SUMS",
            file=f"debian-{version}-genericcloud-{{debarch}}.qcow2",
        )
        for version, codename in ((12, "bookworm"), (13, "trixie"))
    ),
    *_for_each(
        "44 45",
        "fedora",
        "https://dl.fedoraproject.org/pub/fedora/linux/releases/{v}/Cloud/{arch}/images/",
        "Fedora-Cloud-Base-Generic-{v}-*.{arch}.qcow2",
    ),
    *_for_each(
        "stable",
        "fedora-coreos",
        "https://builds.coreos.fedoraproject.org/streams/{v}.json",
        "fedora-coreos-*-qemu.{arch}.qcow2.xz",
    ),
    *_for_each(
        "9 10",
        "rocky",
        "https://dl.rockylinux.org/pub/rocky/{v}/images/{arch}/"
        "Rocky-{v}-GenericCloud-Base.latest.{arch}.qcow2.CHECKSUM",
        "Rocky-{v}-GenericCloud-Base.latest.{arch}.qcow2",
    ),
    *_for_each(
        "22.04 24.04 26.04",
        "ubuntu",
        "https://cloud-images.ubuntu.com/releases/{v}/release/SHA256SUMS",
        "ubuntu-{v}-server-cloudimg-{debarch}.img",
    ),
]


def filled_in(text: str, architecture: str) -> str:
    debians = _DEBIAN_ARCHITECTURES.get(architecture, architecture)
    return text.replace("{arch}", architecture).replace("{debarch}", debians)


def checksums_in(text: str) -> dict[str, str]:
    """By a file's name or URL. A checksum that stands alone has an empty one."""
    found: dict[str, str] = {}

    def note(entry: dict[str, object]) -> None:
        if re.fullmatch(_HEX, checksum := str(entry.get("sha256"))) and "location" in entry:
            found[str(entry["location"])] = checksum

    if text.lstrip().startswith("{"):
        json.loads(text, object_hook=note)
    lines = "\n".join(text.splitlines())
    for line in (*_GNU_LINE.finditer(lines), *_BSD_LINE.finditer(lines)):
        found[line["name"] or ""] = line["hex"]
    return found


def links_in(page: str) -> list[str]:
    """The names in a web server's listing of a folder."""
    return [unquote(each).rpartition("/")[2] for each in _LINK.findall(page)]


def list_for(file: str, names: Iterable[str]) -> str:
    """Of a folder's files, the one that has this one's checksum."""
    present = sorted(names)
    own = (each for each in (f"{file}.sha512", f"{file}.sha256") if each in present)
    return next(own, "") or next(filter(_LIST.search, present), "")


def newest(names: Iterable[str], pattern: str) -> str:
    """Only the numbers in a name count, since publishers change the words around them."""
    fitting = (each for each in names if fnmatch.fnmatchcase(each.rpartition("/")[2], pattern))
    return max(fitting, key=lambda each: [*map(int, re.findall(r"\d{1,20}", each))], default="")
