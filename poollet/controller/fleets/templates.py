"""Fills values into a first-boot document, after parsing it. Pure."""

import json
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import yaml

LARGEST = 900_000  # a Secret holds 1 MiB
_CLOUD_CONFIG = "#cloud-config"
_REFERENCE = re.compile(r"\$\$|\$\(([^)]{0,253})\)")
_SHORT_ESCAPES = {"\n": "\\n", "\t": "\\t", '"': '\\"', "\\": "\\\\"}
_STRING = "tag:yaml.org,2002:str"


class BadDocument(ValueError):
    """Its text never holds a value."""


def expand(text: str, values: Mapping[str, str]) -> str:
    """As in a container's `env`: `$$` is one dollar, and an unknown `$(NAME)` stays."""
    if sum(len(values.get(name, "")) for name in _REFERENCE.findall(text)) > LARGEST:
        raise BadDocument(f"with its values it is over {LARGEST} bytes")
    return _REFERENCE.sub(lambda m: "$" if m[1] is None else values.get(m[1], m[0]), text)


@dataclass(frozen=True)
class Template:
    """A parsed document, cut at each string that holds a `$`. Filling it is quick."""

    pieces: tuple[str, ...]  # finished text and such a string, in turns
    quote: Callable[[str], str]

    def fill(self, values: Mapping[str, str]) -> bytes:
        parts = []
        size = 0
        for index, piece in enumerate(self.pieces):
            parts.append(self.quote(expand(piece, values)) if index % 2 else piece)
            size += len(parts[-1])
            if size > LARGEST:
                raise BadDocument(f"with its values it is over {LARGEST} bytes")
        return "".join(parts).encode()


def parse(document: str) -> Template:
    strings: list[str] = []
    mark = secrets.token_hex(8)

    def marked(text: str) -> str:
        if "$" not in text:
            return text
        strings.append(text)
        return f"{mark}-{len(strings) - 1}"

    def cut(text: str, quote: Callable[[str], str]) -> Template:
        pieces = re.split(f'"{mark}-([0-9]+)"', text)
        pieces[1::2] = [strings[int(number)] for number in pieces[1::2]]
        return Template(tuple(pieces), quote)

    document = document.lstrip("\ufeff \t\r\n")
    try:
        if document.startswith("{"):
            return cut(json.dumps(_fill_json(json.loads(document), marked)), json.dumps)
        if document.partition("\n")[0].rstrip() == _CLOUD_CONFIG:
            return cut(f"{_CLOUD_CONFIG}\n{_fill_yaml(document, marked)}", _quoted_for_yaml)
    except json.JSONDecodeError as error:
        raise BadDocument(f"line {error.lineno}: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadDocument(f"line {line}: {error.problem}") from None
    except yaml.YAMLError:
        raise BadDocument("it holds a character that YAML does not allow") from None
    except RecursionError:
        raise BadDocument("it is nested too deeply") from None
    except BadDocument:
        raise
    except (ValueError, OverflowError):
        raise BadDocument("it holds a number or an escape that is out of range") from None
    raise BadDocument(f"it is neither Ignition's JSON nor YAML whose first line is {_CLOUD_CONFIG}")


def _quoted_for_yaml(text: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        return _SHORT_ESCAPES.get(match[0]) or f"\\U{ord(match[0]):08x}"

    return '"' + re.sub(r'[^ -~]|["\\]', escaped, text) + '"'


def _fill_json(part: object, filled: Callable[[str], str]) -> object:
    if isinstance(part, dict):
        return {key: _fill_json(value, filled) for key, value in part.items()}
    if isinstance(part, list):
        return [_fill_json(each, filled) for each in part]
    return filled(part) if isinstance(part, str) else part


def _fill_yaml(document: str, filled: Callable[[str], str]) -> str:
    """On the nodes, so that all else keeps its spelling: 0644 is not 420."""
    root = yaml.compose(document, yaml.SafeLoader) or yaml.MappingNode("tag:yaml.org,2002:map", [])
    if not isinstance(root, yaml.MappingNode):
        raise BadDocument("it is no map of settings")
    waiting: list[yaml.Node] = [root]
    seen: set[yaml.Node] = set()
    while waiting:
        node = waiting.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, yaml.MappingNode):
            waiting += (value for _, value in node.value)
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.ScalarNode) and node.tag == _STRING and "$" in node.value:
            node.value = filled(node.value)
            node.style = '"'
    return str(yaml.serialize(root, Dumper=yaml.SafeDumper))
