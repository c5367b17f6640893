"""Certificates as others make them."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from poollet.base.pki import Identity, new_key, subject


def authority_without_key_usage():
    """As `openssl req -x509` makes one. Go accepts it, and Python 3.13 by default does not."""
    key, name, now = new_key(), subject("by hand"), datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    return Identity(draft.sign(key, hashes.SHA256()), key)
