"""Reads the YAML and JSON files that operators write."""

from collections import Counter
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from poollet.base.errors import Fatal

T = TypeVar("T")

_MAX_SIZE = 4 << 20
_MAX_DEPTH = 32
_MAX_ALIASES = 100


class _Loader(yaml.CBaseLoader):
    """Leaves every scalar as text, so that `no`, `1e9` and `1:30` mean what they do as a flag."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        names = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if len(set(names)) < len(names):
            twice = next(name for name, count in Counter(names).items() if count > 1)
            raise yaml.MarkedYAMLError(None, None, f"{twice!r} is given twice", node.start_mark)
        mapping = super().construct_mapping(node, deep)
        shared = mapping.pop("<<", {})
        return {**shared, **mapping} if isinstance(shared, dict) else mapping


def read_documents(path: Path) -> list[dict[str, Any]]:
    """Every mapping in the file, be it a document, in a sequence, or an item of kubectl's List."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_SIZE + 1)
        if len(data) > _MAX_SIZE:
            raise Fatal(f"{path} is over 4 MiB")
        _check_shape(data)
        documents = [each for each in yaml.load_all(data, _Loader) if each]
    except OSError as error:
        raise Fatal(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        unseen = {b"\t": "a tab", "\N{NO-BREAK SPACE}".encode(): "a no-break space"}
        hints = (f"; the file has {name}" for mark, name in unseen.items() if mark in data)
        raise Fatal(f"{path}, line {line}: {error.problem}{''.join(hints)}") from None
    except yaml.YAMLError:
        raise Fatal(f"{path} is not text in UTF-8 or UTF-16") from None
    items = []
    for document in documents:
        listed = document.get("items", [document]) if isinstance(document, dict) else document
        items += convert(
            listed if isinstance(listed, list) else [listed], list[dict[str, Any]], path
        )
    return items


def convert(value: object, kind: type[T], source: object) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise Fatal(f"{source}: {error}") from None


def _check_shape(data: bytes) -> None:
    depth = aliases = 0
    for event in yaml.parse(data, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > _MAX_DEPTH or aliases > _MAX_ALIASES:
            problem = f"over {_MAX_DEPTH} levels of nesting or {_MAX_ALIASES} aliases"
            raise yaml.MarkedYAMLError(None, None, problem, event.start_mark)  # type: ignore[arg-type]


def as_readable_yaml(documents: Iterable[object]) -> str:
    """Text of several lines stays as it is, so that it can be edited."""

    class Dumper(yaml.SafeDumper):
        def represent_str(self, data: str) -> yaml.ScalarNode:
            style = "|" if "\n" in data else None
            return self.represent_scalar("tag:yaml.org,2002:str", data, style)

        def ignore_aliases(self, data: object) -> bool:
            return True

    Dumper.add_representer(str, Dumper.represent_str)
    return yaml.dump_all(documents, Dumper=Dumper, sort_keys=False)
