"""The one way that kernels are compiled. Importing this loads numba, so do it only where it is used."""

import inspect
import os
import pickle
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from shardmill.first_use import announce, one_at_a_time

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile at first use and keep the code on disk, in the user's cache if the package is read-only."""
    compiled = numba.njit(cache=True, nogil=True)(function)
    installed = Path(inspect.getfile(function)).with_name("__pycache__")
    # With NUMBA_DISABLE_JIT the function comes back as it is.
    if compiled is not function:
        if os.access(installed, os.R_OK) and not os.access(installed, os.W_OK):
            _also_read(installed, compiled)
        _compile_in_one_process(compiled)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A small helper of kernels, compiled into each caller."""
    return cast(Function, numba.njit(inline="always")(function))


def _compile_in_one_process(compiled: Any) -> None:
    """Left to numba, every worker would compile the same kernel at the same time."""
    load_stored, compile_for = compiled._cache.load_overload, compiled.compile
    held = ExitStack()

    def load(*wanted: Any) -> Any:
        try:
            return load_stored(*wanted)
        except (EOFError, pickle.UnpicklingError):
            # numba does not flush its files, so a power cut can leave one cut short.
            compiled._cache.flush()
            return None

    def load_or_take_turn(*wanted: Any) -> Any:
        if (found := load(*wanted)) is None:
            held.enter_context(one_at_a_time("compile"))
            if (found := load(*wanted)) is None:
                announce("compiling kernels for this processor")
        return found

    def compile_and_let_go(signature: Any) -> Any:
        with held:
            return compile_for(signature)

    compiled._cache.load_overload, compiled.compile = load_or_take_turn, compile_and_let_go


def _also_read(folder: Path, compiled: Any) -> None:
    """numba will not even read a cache that it cannot write to, such as the one compiled into an image.

    Its own checks still apply, so code for another source, numba or processor is passed over.
    """
    from numba.core import caching

    writable, shipped = compiled._cache, caching.FunctionCache(compiled.py_func)
    stamp = writable._impl.locator.get_source_stamp()
    shipped._cache_file = caching.IndexDataCacheFile(str(folder), writable._impl.filename_base, stamp)
    load_writable = writable.load_overload
    writable.load_overload = lambda *wanted: shipped.load_overload(*wanted) or load_writable(*wanted)
