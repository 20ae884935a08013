"""The function of --filter, in a form that travels to the workers and goes into a cache key."""

import inspect
import pickle
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

from shardmill.errors import InputError
from shardmill.options.filters import GivenFunction
from shardmill.steps.user_code import USER_ERRORS, explained, import_afresh, pickled


@dataclass(frozen=True)
class UserFunction:
    name: str
    # What the function does may depend on any file or library, so only the user can say that it is unchanged.
    version: str
    # New in every run, so that a process which outlives a run loads the function again.
    run_id: str
    # Where a named function's module is looked for first.
    folder: str = ""
    # A function that was passed from Python.
    payload: bytes = b""

    def fingerprint(self) -> object:
        return self.name, self.version or self.run_id

    def load(self) -> Callable[..., Any]:
        try:
            return _loaded(self)
        except USER_ERRORS as error:
            raise InputError(f"--filter {self.name} cannot be loaded: {explained(error)}.") from None


def user_function(option: str, version: str, arguments: Sequence[str]) -> UserFunction | None:
    """Checks that the function loads, and that it can be called with these arguments."""
    if not option:
        if version:
            raise InputError("--filter_version needs --filter.")
        return None
    found = UserFunction(str(option), version, run_id=uuid.uuid4().hex)
    try:
        found = replace(found, payload=pickled(option.function)) if isinstance(option, GivenFunction) else _named(found)
    except USER_ERRORS as error:
        raise InputError(f"--filter {option} cannot be loaded: {explained(error)}.") from None
    try:
        inspect.signature(found.load()).bind(*arguments)
    except TypeError as error:
        raise InputError(f"--filter {option} must be a function of ({', '.join(arguments)}): {error}.") from None
    except ValueError:
        pass  # Some built-in functions have no signature.
    return found


def _named(function: UserFunction) -> UserFunction:
    module, _, name = function.name.rpartition(":")
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = (folder / module).parent, Path(module).stem
    return replace(function, name=f"{module}:{name}", folder=str(folder))


@lru_cache(maxsize=1)
def _loaded(function: UserFunction) -> Callable[..., Any]:
    """Once per process, since a module may load a model."""
    module, _, name = function.name.rpartition(":")
    if function.payload:
        return cast(Callable[..., Any], pickle.loads(function.payload))
    return cast(Callable[..., Any], attrgetter(name)(import_afresh(module, Path(function.folder))))
