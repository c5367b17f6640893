"""TLS for the connections that we make."""

import ssl


def client_context(authorities: str | None = None) -> ssl.SSLContext:
    """Trusts these PEM certificates, or else the system's trust store."""
    context = ssl.create_default_context(cadata=authorities)
    # From Python 3.13 on, this flag refuses private authorities that Go and curl accept, such as
    # one without keyUsage. Signatures, names and dates are checked without it too.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
