"""Every public name of release 0.1.0 is still there, and takes the arguments that it took. Never edit the listing."""

import importlib
import inspect
from pathlib import Path

import pytest
from pydantic.dataclasses import is_pydantic_dataclass

from helpers.interface import members_of, read_listing, signature_of
from shardmill.compatibility import table

RELEASED = read_listing(Path(__file__).with_name("released_names.txt"))
TABLE = "src/shardmill/compatibility/table.py"


def home_of(value):
    return f"{getattr(value, '__module__', 'MODULE')}:{getattr(value, '__qualname__', 'NAME')}"


def renamed_keywords(value):
    functions = [value.__init__, value.__new__] if isinstance(value, type) else [getattr(value, "function", value)]
    return {old: new for each in functions for old, new in getattr(each, "released_keywords", {}).items()}


def argument_fault(value, released):
    """Why a call that the release accepted would now fail, or would reach another parameter."""
    if isinstance(value, type) and is_pydantic_dataclass(value):
        # pydantic shows `**kwargs` only until the class is first used. Its fields are checked as members.
        released = [word for word in released if word != "**kwargs"]
    signature, renamed = signature_of(value), renamed_keywords(value)
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    keyword_only_from = next((place for place, word in enumerate(released) if word.startswith("*")), len(released))
    names = {word: renamed.get(word.rstrip("="), word.rstrip("=")) for word in released if not word.startswith("*")}
    # A dataclass also takes its private fields, which were never promised.
    names = {word: name for word, name in names.items() if name == "_" or not name.startswith("_")}
    by_position = [names[word] for word in released[:keyword_only_from] if word in names]
    try:
        signature.bind(**dict.fromkeys(names.values()))
        signature.bind(**{name: None for word, name in names.items() if not word.endswith("=")})
        bound = signature.bind_partial(*by_position).arguments
    except TypeError as error:
        return str(error)
    for name, given in bound.items():
        if isinstance(given, str) and given != name:
            return f"`{name}` has taken the position of `{given}`"
    for word in released:
        kind = inspect.Parameter.VAR_KEYWORD if word.startswith("**") else inspect.Parameter.VAR_POSITIONAL
        if word.startswith("*") and word != "*" and kind not in kinds:
            return f"`{word}` is gone"
    return None


def has_member(kind, member):
    rows = {old: new for base in kind.__mro__ for old, new in table.MEMBERS.get(home_of(base), {}).items()}
    current = rows.get(member, member)
    if ":" in current:
        return hasattr(kind, member)
    first_step = current.partition(".")[0]
    return hasattr(kind, first_step) or first_step in members_of(kind)


def fault_of(module, name):
    first, _, member = name.path.partition(".")
    if not hasattr(module, first):
        return None if member else f'`{first}` is gone. Add to NAMES: "{name.module}:{first}": "MODULE:NAME"'
    value = getattr(module, first)
    if member:
        if not has_member(value, member):
            return f'`{name.path}` is gone. Add to MEMBERS: "{home_of(value)}": {{"{member}": "NEW_NAME"}}'
        value = getattr(value, member, None)
    if name.parameters is not None and (fault := argument_fault(value, name.parameters)):
        return (
            f"`{name.path}({', '.join(name.parameters)})`: {fault}. For a renamed argument, add to ARGUMENTS: "
            f'"{home_of(value)}": {{"OLD": "NEW"}}. Otherwise point a row at an adapter in retired.py.'
        )
    return None


@pytest.mark.parametrize("module_name", RELEASED)
def test_a_released_module_keeps_its_names_members_and_arguments(module_name):
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        advice = f'In {TABLE}, give "{module_name}" its row in MOVED_MODULES or SPLIT_MODULES.'
        raise pytest.fail.Exception(f"{error}. {advice}", pytrace=False) from None
    if faults := [fault for name in RELEASED[module_name] if (fault := fault_of(module, name))]:
        pytest.fail("\n".join([f"{module_name} needs rows in {TABLE}:", *faults]), pytrace=False)

    starred = {}
    exec(f"from {module_name} import *", starred)
    if "__all__" not in vars(module):
        assert {name.path.partition(".")[0] for name in RELEASED[module_name]} <= starred.keys()
    package, _, last = module_name.rpartition(".")
    if package:
        assert getattr(__import__(package, fromlist=[last]), last) is module


@pytest.mark.parametrize(("released", "current"), table.MOVED_MODULES.items())
def test_a_module_that_moved_whole_is_the_same_module(released, current):
    module = importlib.import_module(released)
    assert module is importlib.import_module(current)
    assert module.__spec__.name == current


def test_the_table_lists_only_released_names():
    assert {*table.MOVED_MODULES, *table.SPLIT_MODULES} <= RELEASED.keys()
    assert table.NAMES.keys() <= {f"{name.module}:{name.path}" for names in RELEASED.values() for name in names}


@pytest.mark.parametrize(
    ("today", "is_accepted"),
    [
        (lambda a, b=0, *, c=0: None, True),
        (lambda a, b=0, more=0, c=0: None, True),
        (lambda a, renamed=0, *, c=0: None, False),
        (lambda a, more=0, b=0, *, c=0: None, False),
        (lambda a, b, *, c=0: None, False),
        (lambda a, *, b=0, c=0: None, False),
        (lambda a, /, b=0, *, c=0: None, False),
        (lambda a, b=0, *, c=0, more: None, False),
        (lambda a, b=0: None, False),
    ],
)
def test_the_check_of_arguments_tells_a_break_from_an_addition(today, is_accepted):
    assert (argument_fault(today, ["a", "b=", "*", "c="]) is None) == is_accepted
