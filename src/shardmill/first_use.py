"""Slow work that is kept on disk, such as compiling a kernel. One process does it, and says so; the others wait."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path


@cache
def announce(work: str) -> None:
    """Each sentence is said once per process."""
    print(f"First use: {work}. Later runs skip this.", file=sys.stderr, flush=True)


@contextmanager
def one_at_a_time(name: str) -> Iterator[None]:
    """Among this user's processes on this machine. Without a lock, the work is merely done twice."""
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            stack.enter_context(_lock(name))
        yield


@cache
def _lock(name: str) -> Any:
    """One object per name, so that a thread can take it again while it holds it."""
    from filelock import FileLock

    return FileLock(Path(tempfile.gettempdir(), f"shardmill-{os.getuid()}-{name}.lock"))


def user_cache(name: str) -> Path:
    """A folder for what outlives any one output."""
    folder = Path(os.environ.get("SHARDMILL_USER_CACHE") or user_cache_path("shardmill")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
