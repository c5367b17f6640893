"""An error that repeats is logged once."""

from poollet.base.errors import describe


class Repeats:
    def __init__(self) -> None:
        self._last = ""

    def is_new(self, error: BaseException) -> bool:
        text = describe(error)
        is_new = text != self._last
        self._last = text
        return is_new

    def forget(self) -> None:
        self._last = ""
