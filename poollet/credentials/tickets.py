"""Makes a ticket for one request to a host. `api/tickets.py` says how it works."""

import secrets

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from poollet.api.core import CertificateSigningRequest, CsrSpec
from poollet.api.meta import ObjectMeta
from poollet.api.tickets import TICKET_SCHEME, TICKET_SIGNER, ticket_name
from poollet.base.errors import Fatal
from poollet.kube.client import Kube
from poollet.kube.errors import Denied


async def new_ticket(kube: Kube, pool_name: str, method: str, path: str) -> str:
    """Gives the value of the header Authorization."""
    secret = secrets.token_urlsafe()
    unused_key = ec.generate_private_key(ec.SECP256R1())  # the API takes only a well-formed request
    request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(unused_key, hashes.SHA256())
    spec = CsrSpec(
        request=request.public_bytes(Encoding.PEM), signer_name=TICKET_SIGNER, usages=["any"]
    )
    metadata = ObjectMeta(name=ticket_name(secret, pool_name, method, path))
    try:
        await kube.create(CertificateSigningRequest(metadata=metadata, spec=spec))
    except Denied:
        raise Fatal(
            "the API gives you no ticket for its host, which never sees your token: "
            "the operator must apply `poollet manifests roles`"
        ) from None
    return f"{TICKET_SCHEME} {secret}"
