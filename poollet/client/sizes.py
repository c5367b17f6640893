"""Sizes as people type them in a command."""

import math
import re
from decimal import Decimal

from poollet.base.errors import Fatal

_SIZE = re.compile(r"(\+?)(\d{1,19}(?:\.\d{1,9})?) ?(?:([KMGTP])I?)?B?", re.ASCII)


def size_in(flag: str, text: str, present: int | None = None) -> int:
    """2G, 2GB, 2Gi and 2GiB are the same, as for virsh's and qemu-img's 2G. `+` adds."""
    match = _SIZE.fullmatch(text.strip().upper())
    if not match:
        raise Fatal(f"{flag}: {text[:40]!r} is no size like 512Mi or 20Gi")
    plus, number, unit = match.groups()
    size: int = math.ceil(Decimal(number) * 1024 ** (" KMGTP".index(unit or " ")))
    if not 1 << 20 <= size < 1 << 62:
        hint = (
            "write a size like 20Gi"
            if unit or not size
            else f"did you mean {number}Mi? Or {number}Gi?"
        )
        raise Fatal(f"{flag}: {text} is {size} bytes; {hint}")
    if plus and present is None:
        raise Fatal(f"{flag}: there is no size that {text} could add to, so give the whole size")
    return size + (present or 0) if plus else size


def is_relative(text: str) -> bool:
    return text.lstrip().startswith("+")
