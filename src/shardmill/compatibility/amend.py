"""Adds to a module the released names, members and keyword arguments that the table lists for it."""

import functools
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import PathFinder
from operator import attrgetter
from types import ModuleType
from typing import Any

from shardmill.compatibility import table


def amend(module: ModuleType) -> None:
    _serve_names(module)
    for name, members in _rows_of(module, table.MEMBERS).items():
        for released, current in members.items():
            setattr(getattr(module, name), released, _ReleasedMember(current))
    for name, keywords in _rows_of(module, table.ARGUMENTS).items():
        owner, attribute = _owner_of(module, name)
        value = getattr(owner, attribute)
        if isinstance(value, type):
            owner, attribute = value, "__new__" if issubclass(value, tuple) else "__init__"
        elif hasattr(value, "function"):
            # A stage hands its arguments on to its function.
            owner, attribute = value, "function"
        setattr(owner, attribute, _accepting(keywords, vars(owner)[attribute]))


def _rows_of(module: ModuleType, rows: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    prefix = f"{module.__name__}:"
    return {key.removeprefix(prefix): row for key, row in rows.items() if key.startswith(prefix)}


def _owner_of(start: object, dotted_path: str) -> tuple[Any, str]:
    *steps, last = dotted_path.split(".")
    return functools.reduce(getattr, steps, start), last


def _load(target: str) -> Any:
    module, _, name = target.partition(":")
    return attrgetter(name)(import_module(module)) if name else import_module(module)


def _serve_names(module: ModuleType) -> None:
    """Names are looked up on use, so that nothing is imported for the sake of a name that nobody asks for."""
    homes = table.SPLIT_MODULES.get(module.__name__, [])
    targets = _released_names(module.__name__)
    if not homes and not targets:
        return
    own_getattr = vars(module).get("__getattr__")
    submodules = {old.rpartition(".")[2]: old for old in _released_modules_below(module.__name__)}

    def exported() -> dict[str, Any]:
        namespaces = [vars(module), *(vars(import_module(home)) for home in reversed(homes))]
        return {name: value for each in namespaces for name, value in each.items() if not name.startswith("_")}

    def find(name: str) -> Any:
        if name == "__all__":
            return sorted({*exported(), *targets})
        if target := targets.get(name) or submodules.get(name):
            return _load(target)
        # `from package import submodule` asks here first, and must go on to import the submodule.
        if not name.startswith("__") and not PathFinder.find_spec(name, vars(module).get("__path__", [])):
            for home in map(import_module, homes):
                if hasattr(home, name):
                    return getattr(home, name)
        if own_getattr:
            return own_getattr(name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = find


def _released_names(module_name: str) -> dict[str, str]:
    targets = {}
    for key, target in table.NAMES.items():
        released_module, _, name = key.partition(":")
        if module_name in (table.MOVED_MODULES.get(released_module, released_module), f"shardmill.{released_module}"):
            targets[name] = target
    return targets


def _released_modules_below(package: str) -> list[str]:
    return [name for name in [*table.MOVED_MODULES, *table.SPLIT_MODULES] if name.rpartition(".")[0] == package]


class _ReleasedMember:
    def __init__(self, current: str) -> None:
        self._current = current

    def __get__(self, instance: object, owner: type) -> Any:
        if ":" in self._current:
            return self._adapter().__get__(instance, owner)
        return attrgetter(self._current)(owner if instance is None else instance)

    def __set__(self, instance: object, value: object) -> None:
        if ":" in self._current:
            self._adapter().__set__(instance, value)
        else:
            setattr(*_owner_of(instance, self._current), value)

    def _adapter(self) -> Any:
        """As it stands in its class, so that a static method stays static."""
        holder, _, name = self._current.rpartition(".")
        return vars(_load(holder))[name]


def _accepting(keywords: dict[str, str], function: Any) -> Any:
    if isinstance(function, classmethod | staticmethod):
        return type(function)(_accepting(keywords, function.__func__))
    call: Callable[..., Any] = function

    @functools.wraps(call)
    def with_released_keywords(*args: Any, **kwargs: Any) -> Any:
        # The released keyword wins, since `dataclasses.replace` also passes the field's present value.
        for released in keywords.keys() & kwargs.keys():
            kwargs[keywords[released]] = kwargs.pop(released)
        return call(*args, **kwargs)

    vars(with_released_keywords)["released_keywords"] = keywords
    return with_released_keywords
