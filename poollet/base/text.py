"""Text for people: sizes, ages, and hints for a mistyped word."""

import datetime
import math
from collections.abc import Iterable


def quantity(size: float) -> str:
    for unit in ("", "Ki", "Mi", "Gi", "Ti"):
        if size < 1024:
            return f"{size:.6g}{unit}"
        size /= 1024
    return f"{size:.6g}Pi"


def age_of(moment: str) -> str:
    """Of a time in RFC 3339, rounded up, so that a loss never looks smaller than it is."""
    now = datetime.datetime.now(datetime.UTC)
    seconds = max(1, (now - datetime.datetime.fromisoformat(moment)).total_seconds())
    for unit, length, most in (("s", 1, 120), ("min", 60, 120), ("h", 3600, 72)):
        if seconds <= most * length:
            return f"{math.ceil(seconds / length)} {unit}"
    return f"{math.ceil(seconds / 86400)} days"


def nearest(word: str, known: Iterable[str]) -> str:
    import difflib

    matches = difflib.get_close_matches(word[:100], list(known), n=1, cutoff=0.5)
    return f"; did you mean {matches[0]}?" if matches else ""
