"""A function that was passed from Python, with the code and the values that it uses."""

import inspect
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle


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
