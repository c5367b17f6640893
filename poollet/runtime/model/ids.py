"""Names that IronCore's runtime derives, and that we must derive alike."""

import hashlib
import uuid


def derived_uuid(name: str) -> str:
    """Version 5 in the nil namespace, but made with SHA-256."""
    digest = hashlib.sha256(bytes(16) + name.encode()).digest()
    return str(uuid.UUID(bytes=digest[:16], version=5))
