"""Trouble that goes on is logged once."""

from iri.base.errors import describe


class Repeats:
    def __init__(self) -> None:
        self._last = ""

    def is_news(self, error: BaseException) -> bool:
        last, self._last = self._last, describe(error)
        return last != self._last

    def forget(self) -> None:
        self._last = ""
