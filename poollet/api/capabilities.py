"""A MachineClass's capabilities: the standard sizes, and the usual slips."""

import difflib
from collections.abc import Mapping

from iri.resources import DEDICATED_CORES, NIC_RATE, ONE_NUMA_NODE, SETTINGS
from poollet.api.quantity import whole
from poollet.base.text import nearest

_LEAST_MEMORY = 16 << 20
_LEAST_RATE = 100_000
# Those of which a tenant may make a class.
STANDARD_CPUS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
STANDARD_MEMORY = (
    *(f"{mebibytes}Mi" for mebibytes in (128, 192, 256, 384, 512, 768, 1536)),
    *(f"{gibibytes}Gi" for gibibytes in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)),
)


def validate_capabilities(capabilities: Mapping[str, str | int]) -> str:
    for needed in ("cpu", "memory"):
        if needed not in capabilities:
            spellings = {name.lower().removesuffix("s"): name for name in capabilities}
            like_it = difflib.get_close_matches(needed, spellings, n=1)
            hint = f"; did you mean {needed} for {spellings[like_it[0]][:40]}?" if like_it else ""
            return f"its capabilities lack {needed}{hint}"
    try:
        amounts = {name: whole(amount) for name, amount in capabilities.items()}
    except ValueError as error:
        return str(error)
    if amounts["cpu"] < 1:
        return "it has no cpu"
    if amounts["memory"] < _LEAST_MEMORY:
        return _too_little(str(capabilities["memory"]), amounts["memory"])
    return validate_settings(amounts)


def validate_settings(amounts: Mapping[str, int]) -> str:
    if 0 < amounts.get(NIC_RATE, 0) < _LEAST_RATE:
        return f"{NIC_RATE} is in bits a second, and at least 100k; 100M is 100 million"
    for name, amount in amounts.items():
        if f"poollet.dev/{name}" in SETTINGS:
            return f"{name} is no setting; did you mean poollet.dev/{name}?"
        if name.startswith("poollet.dev/") and name not in SETTINGS:
            return f"{name[:80]} is no setting{nearest(name, SETTINGS)}"
        if name in (DEDICATED_CORES, ONE_NUMA_NODE) and amount not in (0, 1):
            return f"{name} is 1 or 0"
    return ""


def _too_little(written: str, size: int) -> str:
    reported = f"its memory of {written} is {size} bytes, below the least of 16Mi"
    if written.endswith("m"):
        return f"{reported}; did you mean {written[:-1]}Mi?"
    if written.isdigit() and size:
        return f"{reported}; did you mean {written}{'Mi' if size >= 128 else 'Gi'}?"
    return reported
