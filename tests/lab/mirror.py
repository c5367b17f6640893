"""Stands in for Debian's server of cloud images, under its own name and layout."""

import contextlib
import hashlib
import ssl

from poollet.base.pki import Identity
from tests.lab.base import sh
from tests.lab.web import Web

_NAME = "cloud.debian.org"


@contextlib.contextmanager
def debians_mirror(folder, address, disk):
    """It serves `disk` as Debian 13. A host needs the files `hosts` and `ca.crt` in its own."""
    folder.mkdir()
    authority = Identity.authority("mirror")
    (folder / "ca.crt").write_bytes(authority.certificate_pem)
    (folder / "hosts").write_text(f"{address} {_NAME}\n")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(authority.issue(_NAME, hosts=[_NAME]).save(folder / "server.pem"))
    with Web(folder / "web", address, tls).started() as web:
        image = web.folder / "images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2"
        image.parent.mkdir(parents=True)
        sh("qemu-img", "convert", "-O", "qcow2", disk, image)
        with image.open("rb") as file:
            checksum = hashlib.file_digest(file, "sha512").hexdigest()
        image.with_name("SHA512SUMS").write_text(f"{checksum}  {image.name}\n")
        yield
