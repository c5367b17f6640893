"""From the file that the user gives to the VM that it describes. It blocks."""

import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from poollet.base.errors import Fatal
from poollet.base.files import as_text, read_limited
from poollet.images.converting.formats import wrapping_of
from poollet.importing.appliance import LARGEST_DESCRIPTION, Appliance
from poollet.importing.files import Finder
from poollet.importing.formats.libvirt_xml import read_domain
from poollet.importing.formats.ovf import read_envelope
from poollet.importing.formats.proxmox import read_config
from poollet.importing.source import SourceVm

_MOST_DEVICES = 29
_NO_DESCRIPTION = (
    "it is no libvirt XML, Proxmox config, OVA or OVF. Unpack it if it is packed, as by "
    "`vma extract`. For a bare disk, use `poollet image import`"
)


def read_vm(path: Path, given: Mapping[str, str], tpm_dir: Path) -> SourceVm:
    """`given` are files by their labels, in the place of those that it names."""
    finder = Finder(path.parent.absolute(), given)
    try:
        vm = _read(path, finder, tpm_dir)
        finder.require_all_used()
        if not vm.disks:
            raise Fatal("it has no disk")
        if len(vm.disks) + len(vm.nics) > _MOST_DEVICES:
            raise Fatal(f"it has over {_MOST_DEVICES} disks and NICs")
    except Fatal as error:
        raise Fatal(f"{path}: {error}") from None
    vm.losses += finder.losses
    return vm


def _read(path: Path, finder: Finder, tpm_dir: Path) -> SourceVm:
    if not path.is_file():
        raise Fatal("it is no file")
    with path.open("rb") as file:
        head = file.read(512)
    if wrapping_of(head) == "tar":
        finder.require_none_given()
        appliance = Appliance(path.absolute(), is_archive=True)
        return read_envelope(_parsed(appliance.descriptor()), appliance.file)
    if "\0" in as_text(head) or wrapping_of(head):
        raise Fatal(_NO_DESCRIPTION)
    data = read_limited(path, LARGEST_DESCRIPTION)
    if not as_text(data).lstrip().startswith("<"):
        return read_config(as_text(data), finder)
    root = _parsed(data)
    if root.tag == "domain":
        return read_domain(root, finder, tpm_dir)
    if root.tag.rpartition("}")[2] == "Envelope":
        finder.require_none_given()
        return read_envelope(root, Appliance(path.absolute(), is_archive=False).file)
    raise Fatal(_NO_DESCRIPTION)


def _parsed(data: bytes) -> ElementTree.Element:
    """A shell that saves it anew leaves the encoding that it declares."""
    text = re.sub(r"\A<\?xml[^>]*>", "", as_text(data).lstrip())
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise Fatal(f"its XML is malformed: {error}") from None
