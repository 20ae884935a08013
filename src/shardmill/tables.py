"""A table of interchangeable parts, such as the output formats. Other packages add theirs as entry points."""

import hashlib
import inspect
from collections.abc import Mapping
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

from shardmill.errors import InputError

Part = TypeVar("Part")


class Table(Generic[Part]):
    """`built_in` gives each name's `module:Class` within `package`. A module is imported only when it is used."""

    def __init__(self, group: str, package: str, built_in: Mapping[str, str]) -> None:
        self.group = group
        self.built_in = {name: f"{package}.{place}" for name, place in built_in.items()}

    @cached_property
    def _places(self) -> dict[str, str]:
        added = {entry.name: entry.value for entry in _entry_points().select(group=self.group)}
        return self.built_in | {name: added[name] for name in sorted(added) if name not in self.built_in}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._places)

    def place_of(self, name: str) -> str:
        return self.built_in.get(name) or self._places[name]

    def load(self, name: str) -> type[Part]:
        module, _, attribute = self.place_of(name).partition(":")
        try:
            part: type[Part] = getattr(import_module(module), attribute)
        except (ImportError, AttributeError, SyntaxError) as error:
            if name in self.built_in:
                raise
            entry = f"The entry point `{name} = {self.place_of(name)}` in {self.group}"
            raise InputError(f"{entry} cannot be loaded: {error}. Mend or uninstall its package.") from None
        return part

    def summary(self, name: str) -> str:
        return summary_of(self.load(name))


@cache
def _entry_points() -> Any:
    """Finding them reads a file of every installed package, so all tables share one search."""
    from importlib.metadata import entry_points

    return entry_points()


def summary_of(part: type) -> str:
    """The first paragraph of the part's docstring, on one line."""
    return " ".join((inspect.getdoc(part) or "").partition("\n\n")[0].split())


def identity_of(part: type) -> tuple[str, str, str]:
    """For a cache key. Another package's part has the digest of its file, so that an edit needs no new version."""
    is_ours = part.__module__.startswith("shardmill.")
    source = "" if is_ours else hashlib.sha256(Path(inspect.getfile(part)).read_bytes()).hexdigest()
    return part.__module__, part.__qualname__, source
