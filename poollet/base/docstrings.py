"""Reads the docstrings that follow a class's attributes, which Python itself does not keep."""

import ast
import functools
import inspect
import itertools
import sys


def attribute_docs(cls: type) -> dict[str, list[str]]:
    """The paragraphs of each attribute's docstring. Inherited attributes are among them."""
    docs: dict[str, list[str]] = {}
    for ancestor in reversed(cls.__mro__):
        if ancestor.__module__.startswith("poollet."):
            docs |= _of_module(ancestor.__module__).get(ancestor.__name__, {})
    return docs


def paragraphs(docstring: str) -> list[str]:
    """Each on one line."""
    return [" ".join(part.split()) for part in docstring.strip().split("\n\n")]


@functools.cache
def _of_module(name: str) -> dict[str, dict[str, list[str]]]:
    tree = ast.parse(inspect.getsource(sys.modules[name]))
    return {each.name: _of_class(each) for each in tree.body if isinstance(each, ast.ClassDef)}


def _of_class(definition: ast.ClassDef) -> dict[str, list[str]]:
    docs = {}
    for statement, following in itertools.pairwise(definition.body):
        match statement, following:
            case (
                ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]),
                ast.Expr(value=ast.Constant(value=str(docstring))),
            ):
                docs[name] = paragraphs(docstring)
    return docs
