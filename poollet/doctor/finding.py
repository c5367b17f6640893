"""What a check found."""

from typing import Literal

from msgspec import Struct


class Finding(Struct):
    """The result of one check, with its remedy."""

    verdict: Literal["ok", "warning", "fault"]
    check: str
    detail: str
    remedy: str = ""


def judge(check: str, fine: str, problem: str, remedy: str, *, is_fault: bool = True) -> Finding:
    """All is well if `problem` is empty."""
    if not problem:
        return Finding("ok", check, fine)
    return Finding("fault" if is_fault else "warning", check, problem, remedy)
