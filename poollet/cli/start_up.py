"""Keeps a command's start quick, and a daemon small."""

import contextlib
import copy
import gc
import importlib
import os
import sys
from collections.abc import Iterator

import typer
from typer.models import TyperInfo


def collect_garbage_less_often() -> None:
    """At Python's own pace, the collector runs many times during imports, and frees little."""
    gc.set_threshold(20_000)


def narrowed_to(name: str, app: typer.Typer) -> typer.Typer:
    """The app with only the part that has this command: typer builds all that it is given."""
    for part in app.registered_groups:
        if name in _first_words_of(part):
            narrow = copy.copy(app)
            narrow.registered_groups = [part]
            return narrow
    return app


def _first_words_of(part: TyperInfo) -> list[str]:
    if isinstance(part.name, str):  # a group, such as `image`; others have a placeholder
        return [part.name]
    assert part.typer_instance
    commands = part.typer_instance.registered_commands
    return [each.name or getattr(each.callback, "__name__", "") for each in commands]


def import_common_libraries() -> None:
    """Imports them without what they would load on the side, and poollet never uses."""
    with _hidden("rich"):  # for coloured tracebacks
        importlib.import_module("structlog")
    # aiohttp would read the system's trust store twice, for its default TLS contexts. These now
    # trust next to nothing, so each HTTPS request must bring its own.
    with _variable_set("SSL_CERT_FILE", os.devnull):
        importlib.import_module("aiohttp")
    gc.freeze()  # code stays for good, so no collection need look at it


@contextlib.contextmanager
def _hidden(package: str) -> Iterator[None]:
    if package in sys.modules:
        yield
        return
    sys.modules[package] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[package]


@contextlib.contextmanager
def _variable_set(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
