"""Keys and certificates."""

import datetime
import ipaddress
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from poollet.base.files import write_file

YEAR = datetime.timedelta(days=365)
PEM = serialization.Encoding.PEM


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    plain = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(PEM, plain, serialization.NoEncryption())


def subject(name: str, group: str = "") -> x509.Name:
    # A pool's name is longer than the 64 characters that the library allows and Kubernetes ignores.
    parts = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group)] if group else []
    with warnings.catch_warnings(action="ignore"):
        return x509.Name([*parts, x509.NameAttribute(NameOID.COMMON_NAME, name, _validate=False)])


@dataclass(frozen=True)
class Identity:
    """A certificate with its key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def authority(cls, name: str) -> Self:
        key = new_key()
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        certificate = (
            _draft(subject(name), subject(name), key, 20 * YEAR)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(usage, critical=True)
        )
        return cls(certificate.sign(key, hashes.SHA256()), key)

    @classmethod
    def load(cls, path: Path) -> Self:
        """From a file that holds both, so that a crash can't part them."""
        return cls.parse(path.read_bytes())

    @classmethod
    def parse(cls, pem: bytes) -> Self:
        try:
            key = serialization.load_pem_private_key(pem, None)
        except TypeError:  # it has a password
            key = None
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("it has no EC key")
        return cls(x509.load_pem_x509_certificate(pem), key)

    def save(self, path: Path) -> Path:
        write_file(path, self.pem)
        return path

    @property
    def pem(self) -> bytes:
        return self.certificate_pem + key_pem(self.key)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(PEM)

    def issue(
        self,
        name: str,
        group: str = "",
        hosts: Iterable[str] = (),
        lifetime: datetime.timedelta = YEAR,
    ) -> "Identity":
        """For a client and, with `hosts`, for a server too."""
        key = new_key()
        names = [host_name(host) for host in dict.fromkeys(hosts)]
        usages = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if names:
            usages.append(ExtendedKeyUsageOID.SERVER_AUTH)
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        certificate = (
            _draft(subject(name, group), self.certificate.subject, key, lifetime)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
            .add_extension(signer, critical=False)
        )
        if names:
            certificate = certificate.add_extension(x509.SubjectAlternativeName(names), False)
        return Identity(certificate.sign(self.key, hashes.SHA256()), key)


def _draft(
    name: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: datetime.timedelta
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    public = key.public_key()
    since = now - datetime.timedelta(days=1)  # clocks differ
    return x509.CertificateBuilder(
        issuer, name, public, x509.random_serial_number(), since, now + life
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
