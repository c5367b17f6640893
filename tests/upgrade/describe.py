"""Prints, as JSON, the commands and Python names of the poollet that this Python imports."""

import dataclasses
import enum
import inspect
import json
from importlib import import_module

import typer

import poollet
from poollet.cli import app


def command(described):
    parameters = {}
    arguments = [each for each in described.params if each.param_type_name == "argument"]
    for each in described.params:
        names = [*each.opts, *each.secondary_opts]
        for name in [f"argument {arguments.index(each)}"] if each in arguments else names:
            parameters[name] = {
                "required": each.required,
                "repeats": each.multiple,
                "is a switch": getattr(each, "is_flag", False),
                "default": str(getattr(each, "show_default", "")) + str(each.default),
                "choices": dict.fromkeys(choices_of(each), True),
            }
    commands = getattr(described, "commands", {})
    return {"takes": parameters, "commands": {name: command(c) for name, c in commands.items()}}


def choices_of(parameter):
    if "|" in (parameter.metavar or ""):
        return parameter.metavar.split("|")
    if not hasattr(parameter, "type_descriptor"):  # typer before 0.29
        return [getattr(each, "value", each) for each in getattr(parameter.type, "choices", ())]
    annotation = parameter.type_descriptor.annotation
    return [each.value for each in annotation] if isinstance(annotation, enum.EnumType) else []


def function(described):
    parameters = {}
    for position, each in enumerate(inspect.signature(described).parameters.values()):
        is_plain = isinstance(each.default, int | float | str | None)
        parameters[each.name] = {
            "required": each.default is each.empty,
            "position": None if each.kind is each.KEYWORD_ONLY else position,
            "default": each.default if is_plain else None,
        }
    return {"takes": parameters, "is async": inspect.iscoroutinefunction(described)}


def python_name(described):
    if not inspect.isclass(described):
        return function(described)
    members = inspect.getmembers(described, inspect.isfunction)
    public = {n: function(f) for n, f in members if n == "__init__" or not n.startswith("_")}
    if issubclass(described, poollet.RuntimeService):  # the extension is private
        own = {"__init__", *poollet.RuntimeService.__abstractmethods__}
        public = {name: public[name] for name in public.keys() & own}
    if dataclasses.is_dataclass(described):
        defaults = {f.name: repr(f.default_factory()) for f in dataclasses.fields(described)}
        return public | {"defaults": defaults}
    return public | {"abstract": sorted(getattr(described, "__abstractmethods__", ()))}


def messages(module_name):
    file = import_module(f"iri.v1alpha1.{module_name}_pb2").DESCRIPTOR
    return {
        **{
            name: {field.name: [field.number, field.type] for field in message.fields}
            for name, message in file.message_types_by_name.items()
        },
        **{
            name: {value.name: value.number for value in kind.values}
            for name, kind in file.enum_types_by_name.items()
        },
        **{
            service.full_name: {
                each.name: [each.input_type.full_name, each.output_type.full_name]
                for each in service.methods
            }
            for service in file.services_by_name.values()
        },
    }


description = {
    "poollet": command(typer.main.get_command(app)),
    "python": {name: python_name(getattr(poollet, name)) for name in poollet.__all__},
    "iri": {name: messages(name) for name in ("event", "machine", "meta")},
}
print(json.dumps(description))
