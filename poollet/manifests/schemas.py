"""A kind's OpenAPI schema, with a description of each field, from its type and docstrings."""

import json

from msgspec import inspect

from poollet.api.meta import Object
from poollet.base.docstrings import attribute_docs
from poollet.manifests.build import Manifest

_RULES = "x-kubernetes-validations"
_SCALARS = {inspect.StrType: "string", inspect.IntType: "integer", inspect.BoolType: "boolean"}


def schema_of(kind: type[Object]) -> Manifest:
    described = inspect.type_info(kind)
    assert isinstance(described, inspect.StructType)
    schema = _of_struct(described, skipping="metadata")
    if kind.RULES:
        schema |= kind.RULES.extra_json_schema
    for name, field in schema["properties"].items():
        is_status = name == "status"
        _describe_mutability(field, "It is reported." if is_status else "It can change.")
    schema["description"] = kind.__doc__
    schema["properties"] |= {
        "apiVersion": {"type": "string", "description": f"It is {kind.API_VERSION}."},
        "kind": {"type": "string", "description": f"It is {kind.kind_name()}."},
        "metadata": {"type": "object"},  # the API server describes it, and allows nothing else
    }
    return schema


def _schema(described: inspect.Type) -> Manifest:
    match described:
        case inspect.Metadata():
            schema = _schema(described.type) | (described.extra_json_schema or {})
            is_template = schema.pop("template", False)
            return _changeable(schema) if is_template else schema
        case inspect.StructType():
            return _of_struct(described)
        case inspect.ListType():
            return {"type": "array", "items": _schema(described.item_type)}
        case inspect.DictType(value_type=inspect.AnyType()):
            return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _schema(described.value_type)}
        case inspect.UnionType():
            choices = [each for each in described.types if not isinstance(each, inspect.NoneType)]
            if len(choices) == 1:
                return _schema(choices[0])
            return {"x-kubernetes-int-or-string": True}
    return {"type": _SCALARS[type(described)]}


def _of_struct(described: inspect.StructType, skipping: str = "") -> Manifest:
    docs = attribute_docs(described.cls)
    fields = [field for field in described.fields if field.name != skipping]
    properties = {}
    for field in fields:
        schema = _schema(field.type)
        meaning = " ".join(docs[field.name])
        schema["description"] = f"{meaning}\n\n{_default_of(field, schema)}"
        properties[field.encode_name] = schema
    struct: Manifest = {"type": "object", "properties": properties}
    if required := [field.encode_name for field in fields if field.required]:
        struct["required"] = required
    return struct


def _default_of(field: inspect.Field, schema: Manifest) -> str:
    if field.required:
        return "Required."
    default = schema.get("default", field.default)
    if isinstance(default, int | str) and default != "":
        return f"Default: {json.dumps(default)}."
    return "Default: empty."


def _describe_mutability(schema: Manifest, inherited: str) -> None:
    """Ends each description with that. A field that does not say is as the one above it."""
    sentence = schema.pop("changes", inherited)
    if "description" in schema:
        schema["description"] += f" {sentence}"
    for field in schema.get("properties", {}).values():
        _describe_mutability(field, sentence)
    if "items" in schema:
        _describe_mutability(schema["items"], sentence)


def _changeable(schema: Manifest) -> Manifest:
    """Without the rules that compare a value with its former self, nor the words for them."""
    rules = [each for each in schema.get(_RULES, ()) if "oldSelf" not in each["rule"]]
    result = {
        key: _changeable(part) if isinstance(part, dict) else part
        for key, part in schema.items()
        if key not in (_RULES, "changes")
    }
    if rules:
        result[_RULES] = rules
    return result
