"""Kubernetes quantities."""

import decimal
import math
import re
from typing import Annotated

from poollet.api.meta import schema

_PATTERN = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$"
Quantity = Annotated[str | int, schema(pattern=_PATTERN, maxLength=40)]
_POWERS = {"n": -3, "u": -2, "m": -1, "k": 1, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}
_FACTORS = {
    **{prefix: decimal.Decimal(1000) ** power for prefix, power in _POWERS.items()},
    **{f"{prefix}i": decimal.Decimal(1024) ** _POWERS[prefix] for prefix in "KMGTPE"},
}


def whole(quantity: str | int) -> int:
    """Rounded up, as IronCore does."""
    try:
        number = _amount(str(quantity))
    except ArithmeticError:
        number = decimal.Decimal("NaN")
    if not number.is_finite() or not 0 <= number < 1 << 63:
        text = str(quantity)[:40]
        with_b = re.fullmatch(r"([\d.]+) ?([KMGTP])i?B", text, re.IGNORECASE)
        hint = f"; did you mean {with_b[1]}{with_b[2].upper()}i?" if with_b else ""
        raise ValueError(f"{text!r} is no quantity like 2, 512Mi or 1.5Gi{hint}")
    return math.ceil(number)


def _amount(text: str) -> decimal.Decimal:
    """The package `kubernetes` has such a function too, but loads all of itself with it."""
    for suffix, factor in _FACTORS.items():
        if text.endswith(suffix):
            return decimal.Decimal(text.removesuffix(suffix)) * factor
    return decimal.Decimal(text)


def exactly(size: int) -> str:
    """In the largest unit that loses nothing."""
    for unit, factor in (("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20)):
        if size and size % factor == 0:
            return f"{size // factor}{unit}"
    return str(size)
