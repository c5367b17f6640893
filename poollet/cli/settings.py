"""Turns declared options into flags, and finds each one's value: flag, variable, config file."""

import dataclasses
import functools
import inspect
import os
import re
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import typer

from poollet.base.errors import Fatal
from poollet.base.text import nearest
from poollet.cli.values import ValueType, boolean

T = TypeVar("T")
Command = Callable[..., None]

DEFAULT_CONFIG = Path("/etc/poollet/config.yaml")
# Filled as commands are declared. One config file serves them all.
BY_COMMAND: dict[str, list["Option"]] = {}


@dataclasses.dataclass(frozen=True)
class Option:
    """One declared option, with its flags and variables."""

    field: str
    type: ValueType
    default: Any
    notes: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.field.replace("_", "-")

    @property
    def names(self) -> list[str]:
        return [self.name, *self.notes.get("aliases", ())]

    @property
    def variables(self) -> list[str]:
        own = [f"POOLLET_{name.upper().replace('-', '_')}" for name in self.names]
        return [*own, *filter(None, [self.notes.get("variable")])]

    @property
    def metavar(self) -> str:
        return str(self.notes.get("metavar") or self.type.metavar)

    def parameter(self) -> inspect.Parameter:
        is_switch = self.type.item is bool
        shown = self.type.show(self.default)
        flag = typer.Option(
            None,
            *(f"--{name}/--no-{name}" if is_switch else f"--{name}" for name in self.names),
            help=self.notes["help"],
            metavar=self.metavar,
            show_default=shown if shown and shown != "false" else False,
            rich_help_panel=self.notes["group"],
            hidden=self.notes["group"] is None,
        )
        hint = bool | None if is_switch else list[str] | None if self.type.container else str | None
        keyword = inspect.Parameter.KEYWORD_ONLY
        return inspect.Parameter(self.field, keyword, default=flag, annotation=hint)


@functools.cache
def options_of(declared: type) -> list[Option]:
    hints = typing.get_type_hints(declared, include_extras=True)
    return [
        Option(each.name, ValueType(hints[each.name]), each.default_factory(), each.metadata)  # type: ignore[operator]
        for each in dataclasses.fields(declared)
    ]


class Settings:
    """The values that one command was given for its options."""

    def __init__(self, flags: Mapping[str, object], config: str | None) -> None:
        self._flags = flags
        named = config or os.environ.get("POOLLET_CONFIG")
        self._path = Path(named or DEFAULT_CONFIG)
        self._file = read_config(self._path) if named or os.access(self._path, os.R_OK) else {}

    def get(self, declared: type[T]) -> T:
        values = {}
        for option in options_of(declared):  # type: ignore[arg-type]
            if found := self._find(option):
                source, given = found
                try:
                    may_be_zero = option.notes.get("may_be_zero", False)
                    values[option.field] = option.type.parse(given, may_be_zero=may_be_zero)
                except ValueError as error:
                    raise Fatal(f"{source}: {error}") from None
        return declared(**values)

    def has_flag(self, field: str) -> bool:
        return self._flags.get(field) is not None

    def given(self, declared: type) -> list[str]:
        """The names of the options that have a value from anywhere."""
        return [option.name for option in options_of(declared) if self._find(option)]

    def outside_the_file(self, *declared: type) -> dict[str, object]:
        """By name, the text of each option that a flag or a variable gives."""
        given = {}
        for option in (option for each in declared for option in options_of(each)):
            if found := self._flag_or_variable(option):
                is_path = option.type.item is Path and str(found[1]).strip()
                given[option.name] = str(option.type.parse(found[1])) if is_path else found[1]
        return given

    @property
    def file(self) -> Path:
        """The config file, which need not exist."""
        return self._path

    def add_to_file(self, values: Mapping[str, object]) -> None:
        self._file = {**self._file, **values}

    def _find(self, option: Option) -> tuple[str, object] | None:
        if found := self._flag_or_variable(option):
            return found
        if option.name in self._file:
            return f"{self._path}: {option.name}", self._file[option.name]
        return None

    def _flag_or_variable(self, option: Option) -> tuple[str, object] | None:
        flag = self._flags.get(option.field)
        if flag is not None and flag != []:
            return f"--{option.name}", str(flag) if isinstance(flag, bool) else flag
        for variable in option.variables:
            if os.environ.get(variable):
                return variable, os.environ[variable]
        return None


def read_config(path: Path) -> dict[str, object]:
    """Keys are the flags' names; snake_case and camelCase mean the same."""
    from poollet.base.documents import read_documents

    def plain(key: str) -> str:
        return re.sub("[-_]", "", key).lower()

    options = [option for each in BY_COMMAND.values() for option in each]
    known = {plain(name): option.name for option in options for name in option.names}
    config: dict[str, object] = {}
    for document in read_documents(path):
        for key, value in document.items():
            name = known.get(plain(key))
            if not name:
                raise Fatal(
                    f"{path}: there is no option {key[:60]!r}{nearest(key, known.values())}"
                )
            if value not in ("", "~", "null") and config.setdefault(name, value) != value:
                raise Fatal(f"{path}: {name} is given twice, with different values")
    return config


def takes(*declared: type) -> Callable[[Command], Command]:
    """Gives a command these options as flags. Its first parameter gets the `Settings`."""
    options = list(
        {option.field: option for each in declared for option in options_of(each)}.values()
    )
    config_flag = typer.Option(
        None,
        "--config",
        metavar="FILE",
        help="A YAML file of options.",
        show_default=f"{DEFAULT_CONFIG}, if it exists",
        rich_help_panel="General",
    )

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def command(config: str | None, **arguments: Any) -> None:
            flags = {option.field: arguments.pop(option.field) for option in options}
            settings = Settings(flags, config)
            function(settings, **arguments)

        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [
            *list(inspect.signature(function).parameters.values())[1:],
            inspect.Parameter("config", keyword, default=config_flag, annotation=str | None),
            *(option.parameter() for option in options),
        ]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        BY_COMMAND[function.__name__] = options
        return command

    return decorate


def with_go_switches(arguments: list[str]) -> list[str]:
    """Go programs also take `--switch=false`."""
    options = (option for each in BY_COMMAND.values() for option in each)
    switches = {f"--{name}" for o in options if o.type.item is bool for name in o.names}

    def plain(argument: str) -> str:
        flag, equals, value = argument.partition("=")
        if not equals or flag not in switches:
            return argument
        try:
            return flag if boolean(value) else f"--no-{flag[2:]}"
        except ValueError as error:
            raise Fatal(f"{flag}: {error}") from None

    return [plain(argument) for argument in arguments]
