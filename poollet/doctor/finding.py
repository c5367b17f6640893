"""What a check found."""

from typing import Literal

from msgspec import Struct


class Finding(Struct):
    verdict: Literal["ok", "warning", "fault"]
    check: str
    detail: str
    remedy: str = ""


def judge(check: str, fine: str, trouble: str, remedy: str, *, grave: bool = True) -> Finding:
    """All is well if `trouble` is empty."""
    if not trouble:
        return Finding("ok", check, fine)
    return Finding("fault" if grave else "warning", check, trouble, remedy)
