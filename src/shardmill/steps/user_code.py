"""Loading a user's own step or function in any process, and explaining its errors.

A named module is imported as its files are now, since a notebook or a Dask worker may have imported an older version.
A function that is passed from Python travels with the code and the values that it uses.
"""

import ast
import importlib
import inspect
import pickle
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import cache_from_source, find_spec, resolve_name
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import cloudpickle

from shardmill.storage.blobs import digest_of

# A function that calls `sys.exit` must not end a worker.
USER_ERRORS = (Exception, SystemExit)


@dataclass(frozen=True)
class UserCode:
    """A class or function by its `module:name`."""

    name: str
    # Where its module is looked for first.
    folder: str
    # Of the module's file, and of those in the folder that it imports.
    digest: str

    @classmethod
    def named(cls, given: str) -> Self:
        """The module may also be given as the path of its file."""
        module, _, name = given.rpartition(":")
        folder = Path.cwd()
        if module.endswith(".py"):
            folder, module = (folder / module).parent, Path(module).stem
        sources = sorted(_sources_of(module, folder).items())
        return cls(f"{module}:{name}", str(folder), digest_of(b"\0".join(path.read_bytes() for _, path in sources)))

    def load(self) -> Any:
        module, _, name = self.name.rpartition(":")
        return attrgetter(name)(_imported(module, self.folder, self.digest))


@lru_cache(maxsize=16)
def _imported(module: str, folder: str, digest: str) -> ModuleType:
    """Once per process and state of its files, since a module may load a model."""
    return import_afresh(module, Path(folder))


def explained(error: BaseException) -> str:
    """The error, and the line of the user's code that it came from."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = (str(Path(__file__).parents[1]), str(Path(inspect.__file__).parent), "<frozen")
    theirs = [frame for frame in frames if not frame.filename.startswith(ours) and "-packages" not in frame.filename]
    # A pickled function has lost the name of its file.
    places = [f" (in {each.name if each.filename[0] == '<' else each.filename}, line {each.lineno})" for each in theirs]
    return f"{type(error).__name__}: {str(error)[:500].rstrip('.')}".removesuffix(": ") + "".join(places[-1:])


_importing = threading.Lock()


def _sources_of(module: str, folder: Path) -> dict[str, Path]:
    """The module's file, and those in the folder that it imports, directly or not. An installed module has only one."""
    if module in (found := _sources_in(folder, module)):
        return found
    with suppress(ModuleNotFoundError):
        if spec := find_spec(module):
            return {module: Path(spec.origin)} if spec.has_location and spec.origin else {}
    raise ModuleNotFoundError(f"{module.replace('.', '/')}.py is not in {folder}, and no such module is installed")


def import_afresh(module: str, folder: Path) -> ModuleType:
    with _importing:
        sources = _sources_of(module, folder)
        earlier = {name: sys.modules.pop(name) for name in sources if name in sys.modules}
        # Python reuses a .pyc file after an edit that keeps the file's size and falls within the same second.
        for path in sources.values():
            with suppress(OSError):
                Path(cache_from_source(str(path))).unlink()
        importlib.invalidate_caches()
        sys.path.insert(0, str(folder))
        try:
            return importlib.import_module(module)
        finally:
            sys.modules.update(earlier)
            sys.path.remove(str(folder))
            # For imports within the function. At the end, the folder hides no installed module.
            if str(folder) not in sys.path:
                sys.path.append(str(folder))


def _sources_in(folder: Path, module: str) -> dict[str, Path]:
    found: dict[str, Path] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if not name or name in found or name.partition(".")[0] == "shardmill":
            continue
        parent = name.rpartition(".")[0]
        waiting.append(parent)
        stem = folder.joinpath(*name.split("."))
        for path, package in (stem / "__init__.py", name), (Path(f"{stem}.py"), parent):
            if path.is_file():
                found[name] = path
                waiting += _imports(path, package)
                break
    return found


def _imports(path: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes(), str(path))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def pickled(function: Callable[..., Any]) -> bytes:
    try:
        with _by_value(_own_modules(function)):
            return bytes(cloudpickle.dumps(function))
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"it refers to something that cannot be sent to a worker ({error}). "
            "Put it in a module, and name it as module:function"
        ) from None


def _own_modules(function: Callable[..., Any]) -> list[ModuleType]:
    """The imported modules of the working folder, and of the function's. The workers may not find them by name."""
    home = _file_of(inspect.getmodule(getattr(function, "func", function)))
    folders = [Path.cwd(), *([Path(home).parent] if home else [])]
    return [
        module
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in ("shardmill", "__main__", "__mp_main__")
        and (file := _file_of(module)).endswith(".py")
        and module.__name__ == name
        and not file.startswith(sysconfig.get_path("stdlib"))
        and not {"site-packages", "dist-packages"} & set(Path(file).parts)
        and any(Path(file).is_relative_to(folder) for folder in folders)
    ]


def _file_of(module: object) -> str:
    # Not `getattr`, which makes a lazy module load.
    return str(vars(module).get("__file__") or "") if isinstance(module, ModuleType) else ""


@contextmanager
def _by_value(modules: list[ModuleType]) -> Iterator[None]:
    with ExitStack() as stack:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
