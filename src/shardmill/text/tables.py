"""Arrays that are slow to derive, kept in the user's cache and memory-mapped, so that workers share them."""

import json
import mmap
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from shardmill.ragged import Array
from shardmill.storage import files
from shardmill.storage.digests import digest_of
from shardmill.storage.user_cache import user_cache

Tables = dict[str, Array]

_ALIGNMENT = 64
_DIGEST_SIZE = 32


def cached_tables(name: str, build: Callable[[], Tables]) -> Tables:
    """The read-only arrays saved as `name`, built first if they are missing or damaged."""
    path = user_cache("tokenizers") / name
    with suppress(FileNotFoundError, ValueError):
        return _read(path)
    _write(path, build())
    return _read(path)


def _write(path: Path, tables: Tables) -> None:
    """A line of JSON, the arrays, and a digest of both."""
    header = json.dumps({key: [array.dtype.str, array.shape] for key, array in tables.items()})
    parts = [f"{header}\n".encode(), *(array.tobytes() for array in tables.values())]
    body = b"".join(part.ljust(_aligned(len(part))) for part in parts)
    files.write_bytes(str(path), body + digest_of(body).encode())


def _read(path: Path) -> Tables:
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if digest_of(memoryview(mapped)[:-_DIGEST_SIZE]).encode() != mapped[-_DIGEST_SIZE:]:
        raise ValueError(f"{path} is damaged")
    header = mapped.readline()
    offset = _aligned(len(header))
    tables = {}
    for key, (dtype, shape) in json.loads(header).items():
        tables[key] = np.frombuffer(mapped, dtype, int(np.prod(shape)), offset).reshape(shape)
        offset += _aligned(tables[key].nbytes)
    return tables


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
