"""Describes the public names of a module, in the form of tests/compatibility/released_names.txt.

A release's listing is made once, with that release on PYTHONPATH: `python tests/helpers/interface.py ITS_ROOT`.
"""

import ast
import importlib
import inspect
import sys
from pathlib import Path
from typing import NamedTuple

PROTOCOLS = {"__call__", "__len__", "__iter__", "__getitem__", "__contains__", "__enter__", "__exit__", "__add__"}


class Name(NamedTuple):
    module: str
    path: str
    # As in a `def`, with `=` after an optional one. None for a constant or an attribute.
    parameters: list[str] | None


def read_listing(path):
    """Each module's names. A member is written `Class.member`."""
    modules = {}
    for line in path.read_text().splitlines():
        module, *entries = line.split()
        names = modules.setdefault(module, [])
        for entry in entries:
            name, is_callable, parameters = entry.removesuffix(")").partition("(")
            if name.startswith("."):
                name = entries[0].partition("(")[0] + name
            names.append(Name(module, name, [each for each in parameters.split(",") if each] if is_callable else None))
    return modules


def signature_of(value):
    """The signature that a caller sees. A method's includes `self`."""
    if any(kind.__name__ == "Stage" for kind in type(value).__mro__):
        signature = inspect.signature(value.function)
        return signature.replace(parameters=list(signature.parameters.values())[1:])
    if hasattr(value, "recipe"):
        return inspect.signature(value.fn)
    return inspect.signature(getattr(value, "py_func", value))


def members_of(kind):
    """The public methods and attributes that our own source gives a class, its instances' too."""
    members = set()
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] not in ("shardmill", "flows", "tasks"):
            continue
        [definition] = ast.parse(inspect.getsource(base)).body
        members.update(_defined(definition.body))
        for node in ast.walk(definition):
            if (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            ):
                members.add(node.attr)
    return {name for name in members if not name.startswith("_") or name in PROTOCOLS}


def _defined(statements):
    for node in statements:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            stored = [each for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]
            for target in getattr(node, "targets", None) or [node.target]:
                yield from (each.id for each in ast.walk(target) if each in stored)


def _entry(name, value, is_defined_by_def):
    try:
        parameters = signature_of(value).parameters.values() if is_defined_by_def and callable(value) else None
    except (TypeError, ValueError):
        parameters = None
    if parameters is None:
        return name
    words = []
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        words.append(stars + each.name + ("" if each.default is each.empty else "="))
    return f"{name}({','.join(words)})"


def _describe(module):
    """A line for the module's functions and constants, and one for each class."""
    body = ast.parse(Path(module.__file__).read_text()).body
    functions = {node.name for node in body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    classes = [node.name for node in body if isinstance(node, ast.ClassDef) and not node.name.startswith("_")]
    names = {*_defined(body), *getattr(module, "__all__", [])} - set(classes)
    public = sorted(name for name in names if not name.startswith("_"))
    yield [_entry(name, getattr(module, name), name in functions) for name in public]
    for name in classes:
        kind = getattr(module, name)
        members = {member: getattr(kind, member, None) for member in sorted(members_of(kind))}
        entries = [_entry(f".{member}", value, inspect.isroutine(value)) for member, value in members.items()]
        yield [_entry(name, kind, True), *entries]


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for base, package in (root, "flows"), (root / "src", "shardmill"), (root, "tasks"):
        for file in sorted((base / package).rglob("*.py")):
            module_name = ".".join(file.relative_to(base).with_suffix("").parts).removesuffix(".__init__")
            for line in _describe(importlib.import_module(module_name)):
                print(module_name, *line)
