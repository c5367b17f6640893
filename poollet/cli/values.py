"""From the text of a flag, a variable or a config entry to a typed value, and back."""

import ipaddress
import math
import os
import re
import types
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import durationpy

from poollet.base.options import Bytes, Duration, Endpoint, Subnet
from poollet.base.text import nearest

_TRUTH = {"true": True, "t": True, "1": True, "yes": True, "on": True}
_TRUTH |= {"false": False, "f": False, "0": False, "no": False, "off": False}


def boolean(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError(f"{text!r} is neither true nor false")
    return _TRUTH[text.lower()]


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", text):
        raise ValueError(f"{text!r} is no whole number below 10,000")
    return int(text)


def _ratio(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", text):
        raise ValueError(f"{text!r} is no number like 4 or 1.5")
    return float(text)


def _duration(text: str) -> float:
    if not re.fullmatch(r"0|([0-9]{1,6}(\.[0-9]+)?(ns|us|ms|s|m|h|d))+", text):
        raise ValueError(f"{text!r} is no duration like 5s, 1m30s or 24h")
    return float(durationpy.from_str(text).total_seconds())


def _bytes(text: str) -> int:
    from poollet.api.quantity import whole

    return whole(text)


def _endpoint(text: str) -> Endpoint:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([-\w.]*)):([0-9]{1,5})", text, re.ASCII)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(f"{text!r} is no address like :8081 or 127.0.0.1:8081")
    return Endpoint(match[1] or match[2], int(match[3]))


_PARSERS: dict[object, tuple[str, Callable[[str], Any]]] = {
    str: ("TEXT", str),
    bool: ("", boolean),
    int: ("N", _count),
    float: ("RATIO", _ratio),
    Path: ("PATH", lambda text: Path(os.path.expanduser(text)).absolute()),
    Duration: ("DURATION", _duration),
    Bytes: ("QUANTITY", _bytes),
    Endpoint: ("HOST:PORT", _endpoint),
    Subnet: ("CIDR", ipaddress.ip_network),
}


class ValueType:
    """Parses and prints the values of one option's type."""

    def __init__(self, hint: Any) -> None:
        arguments = typing.get_args(hint)
        self.optional = types.NoneType in arguments
        hint = arguments[0] if self.optional else hint
        self.container = {tuple: tuple, Mapping: dict}.get(typing.get_origin(hint))
        self.item = typing.get_args(hint)[0] if self.container else hint
        self.choices = typing.get_args(self.item) if typing.get_origin(self.item) is Literal else ()

    @property
    def metavar(self) -> str:
        return "|".join(self.choices) or _PARSERS[self.item][0]

    def parse(self, given: object, *, may_be_zero: bool = False) -> Any:
        """`given` is a text or, for lists and maps, also a list or a map of texts."""
        if self.container is dict:
            return _pairs(given)
        if self.container is tuple:
            return tuple(self._one(text) for text in _items(given))
        if not isinstance(given, str):
            raise ValueError("it takes one value, not a list or a map")
        text = given.strip()
        if self.optional and (not text or (self.item is Endpoint and text == "0")):
            return None
        value = self._one(text)
        if self.item in (int, float, Duration) and value == 0 and not may_be_zero:
            raise ValueError("it must be more than 0")
        return value

    def show(self, value: Any) -> str:
        if self.container:
            return ",".join(map(str, value))
        if self.item is Duration and value is not None:
            units = ((3600, "h"), (60, "m"), (1, "s"))
            size, unit = next((each for each in units if value % each[0] == 0), units[-1])
            return f"{value / size:g}{unit}"
        if self.item is Bytes:
            power = int(math.log2(value)) // 10
            return f"{value >> 10 * power}{('', 'Ki', 'Mi', 'Gi')[power]}"
        return "" if value is None else str(value).lower() if self.item is bool else str(value)

    def _one(self, text: str) -> Any:
        if not text.isprintable():
            raise ValueError(f"{text[:60]!r} holds a character that can't be seen")
        if not text and self.item is not str:
            raise ValueError("it needs a value")
        if not self.choices:
            return _PARSERS[self.item][1](text)
        for choice in self.choices:
            if choice.lower() == text.lower():
                return choice
        raise ValueError(
            f"{text!r} is none of {', '.join(self.choices)}{nearest(text, self.choices)}"
        )


def _items(given: object) -> list[str]:
    texts = given if isinstance(given, list) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("it takes a list of plain values")
    return [item.strip() for text in texts for item in str(text).split(",") if item.strip()]


def _pairs(given: object) -> dict[str, str]:
    if isinstance(given, dict) and all(isinstance(value, str) for value in given.values()):
        return given
    pairs = [item.partition("=") for item in _items(given)]
    for name, equals, _ in pairs:
        if not (name and equals):
            raise ValueError(f"{name!r} is not NAME=VALUE")
    return {name.strip(): value.strip() for name, _, value in pairs}
