"""Text for people: sizes, and hints for a mistyped word."""

from collections.abc import Iterable


def quantity(size: float) -> str:
    for unit in ("", "Ki", "Mi", "Gi", "Ti"):
        if size < 1024:
            return f"{size:.6g}{unit}"
        size /= 1024
    return f"{size:.6g}Pi"


def nearest(word: str, known: Iterable[str]) -> str:
    import difflib

    matches = difflib.get_close_matches(word[:100], list(known), n=1, cutoff=0.5)
    return f"; did you mean {matches[0]}?" if matches else ""
