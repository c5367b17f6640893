"""The names of what fleets make."""

import hashlib
import random

import msgspec

from poollet.api.fleets import FleetSpec

TEMPLATE_HASH = "poollet.dev/template-hash"  # a label
BOOTSTRAP_SUFFIX = "-bootstrap"
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # they spell no words


def template_hash(spec: FleetSpec) -> str:
    """It must follow from the template alone in every release, or an upgrade would roll."""
    content = msgspec.json.encode([spec.template, spec.bootstrap], order="sorted")
    return hashlib.sha256(content).hexdigest()[:10]


def random_letters() -> str:
    return "".join(random.choices(_LETTERS, k=6))


def secret_name(machine_name: str) -> str:
    return machine_name + BOOTSTRAP_SUFFIX
