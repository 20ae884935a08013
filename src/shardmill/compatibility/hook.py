"""The import hook that serves the table. Every `import shardmill` installs it, so it imports next to nothing."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from shardmill.compatibility import table

TOP_LEVEL_PACKAGES = ("flows", "tasks")


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder:
    def __init__(self) -> None:
        modules = {row.partition(":")[0] for row in [*table.NAMES, *table.MEMBERS, *table.ARGUMENTS]}
        self._amended = {table.MOVED_MODULES.get(name, name) for name in modules} | set(table.SPLIT_MODULES)
        self._amended |= {f"shardmill.{name}" for name in modules - set(table.SPLIT_MODULES) if _is_top_level(name)}

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if path is None:
            return None
        if _is_top_level(name):
            from shardmill.compatibility.top_level import find_users_module

            users_module = find_users_module(name, path, asking=self)
            return users_module or _released_spec(name) or _alias_spec(name, f"shardmill.{name}")
        if name in self._amended:
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin:
                spec.loader = _AmendingLoader(name, spec.origin)
                return spec
        return _released_spec(name)


def _is_top_level(name: str) -> bool:
    return name.partition(".")[0] in TOP_LEVEL_PACKAGES


def _released_spec(name: str) -> ModuleSpec | None:
    if name in table.MOVED_MODULES:
        return _alias_spec(name, table.MOVED_MODULES[name])
    if name in table.SPLIT_MODULES:
        # An empty package, since released modules may lie below it.
        return ModuleSpec(name, _StandInLoader(name, table.__file__), is_package=True)
    return None


def _alias_spec(name: str, new_name: str) -> ModuleSpec | None:
    from importlib.util import find_spec

    try:
        real = find_spec(new_name)
    except ModuleNotFoundError:
        return None
    if real is None or real.origin is None:
        return None
    return ModuleSpec(name, _AliasLoader(name, real.origin, new_name), origin=real.origin)


class _AmendingLoader(SourceFileLoader):
    """Loads one of today's modules, and adds the released names that belong in it."""

    def exec_module(self, module: ModuleType) -> None:
        from shardmill.compatibility.amend import amend

        super().exec_module(module)
        amend(module)


class _StandInLoader(SourceFileLoader):
    """Makes a module that holds nothing but released names."""

    def exec_module(self, module: ModuleType) -> None:
        from shardmill.compatibility.amend import amend

        amend(module)


class _AliasLoader(SourceFileLoader):
    """Gives today's module under its released name. As a file loader, it also has the code for `python -m`."""

    def __init__(self, name: str, path: str, new_name: str) -> None:
        super().__init__(name, path)
        self._new_name = new_name

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = import_module(self._new_name)
