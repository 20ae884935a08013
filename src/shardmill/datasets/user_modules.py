"""A module of the user's, as its files are now: a notebook or a Dask worker may have imported an older version."""

import ast
import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import cache_from_source, find_spec, resolve_name
from pathlib import Path
from types import ModuleType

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
