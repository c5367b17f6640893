"""TLS for the connections that we make."""

import os
import ssl


def client_context(authorities: str | None = None) -> ssl.SSLContext:
    """Trusts these PEM certificates, or else the system's trust store."""
    context = ssl.create_default_context(cadata=authorities)
    # From Python 3.13 on, this flag refuses private authorities that Go and curl accept, such as
    # one without keyUsage. Signatures, names and dates are checked without it too.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def present(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """Has the context show this certificate."""
    # OpenSSL reads a key only from a file. This one is in memory.
    with open(os.memfd_create("identity"), "wb", buffering=0) as file:
        file.write(certificate + b"\n" + key)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=b"")
