"""We install packages named `flows` and `tasks`, and so do many projects. The user's own modules come first."""

import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType

_PACKAGES = ("flows", "tasks")


def share_name(name: str) -> None:
    """Called while our `flows` or `tasks` is imported, which would otherwise hide the user's."""
    spec = _find_hidden(name)
    if spec and spec.loader:
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    else:
        package = sys.modules[name]
        package.__path__ = [*_users_folders(name), *package.__path__]
        if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
            sys.meta_path.insert(0, _Finder())


class _Finder:
    """Below `flows` and `tasks`, finds the user's module, or else gives ours as the very same module."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if path is None or name.partition(".")[0] not in _PACKAGES or not any(map(_is_ours, map(Path, path))):
            return None
        return self._users_module(name, path) or _alias(name)

    def _users_module(self, name: str, path: Sequence[str]) -> ModuleSpec | None:
        folders = [folder for folder in path if not _is_ours(Path(folder))]
        # Like any package without an `__init__.py`, the user's follows later changes to sys.path.
        folders += _users_folders(name.partition(".")[0])
        # Through the other hooks too, such as the one with which pytest rewrites assertions.
        specs = (finder.find_spec(name, folders) for finder in sys.meta_path if finder is not self)
        return next(filter(None, specs), None)


class _AliasLoader(SourceFileLoader):
    """As a file loader, it also has the code for `python -m`."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = import_module(f"shardmill.{self.name}")


def _alias(name: str) -> ModuleSpec | None:
    ours = find_spec(f"shardmill.{name}") if name.count(".") == 1 else None
    return ModuleSpec(name, _AliasLoader(name, ours.origin), origin=ours.origin) if ours and ours.origin else None


def _find_hidden(name: str) -> ModuleSpec | None:
    """The module or regular package that `import name` would find if shardmill were not installed."""
    entries = [entry for entry in sys.path if not _is_ours(Path(entry, name))]
    for finder in sys.meta_path:
        # An editable install may bring a finder of its own.
        spec = PathFinder.find_spec(name, entries) if finder is PathFinder else finder.find_spec(name, None)
        if spec and spec.origin and not _is_ours(Path(spec.origin).parent):
            return spec
    return None


def _users_folders(name: str) -> list[str]:
    folders: list[str] = pkgutil.extend_path([], name)
    return [folder for folder in folders if not _is_ours(Path(folder))]


def _is_ours(folder: Path) -> bool:
    """Whether this is the `flows` or `tasks` of any installation or checkout of shardmill."""
    twins = [folder.parent / package / folder.name for package in ("shardmill", "src/shardmill")]
    return folder.name in _PACKAGES and any(twin.is_dir() for twin in twins)
