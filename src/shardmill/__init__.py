"""Raw training data in; the exact files a trainer reads out. docs/api.md describes these names."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardmill.api import run
    from shardmill.errors import (
        Drop,
        InputError,
        OutageError,
        ProgrammingError,
        RunError,
        ShardmillError,
        VerificationError,
    )
    from shardmill.outputs.inspection import Item, Overview, inspect
    from shardmill.outputs.verification import Verified, verify
    from shardmill.report.summary import Summary
    from shardmill.text.tokenizer import Tokenizer

__version__ = "0.3.0"
__all__ = [
    "Drop",
    "InputError",
    "Item",
    "OutageError",
    "Overview",
    "ProgrammingError",
    "RunError",
    "ShardmillError",
    "Summary",
    "Tokenizer",
    "VerificationError",
    "Verified",
    "inspect",
    "run",
    "verify",
]

# Each name is imported at its first use, so that `import shardmill` loads no other library.
_NAMES_BY_MODULE = {
    "api": ("run",),
    "errors": (
        "Drop",
        "InputError",
        "OutageError",
        "ProgrammingError",
        "RunError",
        "ShardmillError",
        "VerificationError",
    ),
    "outputs.inspection": ("Item", "Overview", "inspect"),
    "outputs.verification": ("Verified", "verify"),
    "report.summary": ("Summary",),
    "text.tokenizer": ("Tokenizer",),
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
