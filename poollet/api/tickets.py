"""A ticket: what a command shows a host, in the place of a token that would open the API.

The command stores a CertificateSigningRequest, whose name is a hash of a secret and of the one
request that it is for. Nobody signs it. It serves because the API server itself notes in it who
has made it, and nobody can change that.
"""

import hashlib

TICKET_SIGNER = "poollet.dev/ticket"
TICKET_SCHEME = "Ticket"  # in the header Authorization, before the secret
TICKET_LASTS = 300  # seconds, of which most allow for the host's clock


def ticket_name(secret: str, pool_name: str, method: str, path: str) -> str:
    parts = "\n".join([secret, pool_name, method, path]).encode(errors="replace")
    return f"poollet-ticket-{hashlib.sha256(parts).hexdigest()}"
