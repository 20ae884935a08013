"""Arrays that are slow to derive, kept in the user's cache and memory-mapped, so that workers share them.

A set of tables is a folder. Each array is a .npy file named for its digest, and an index, written last, lists them.
"""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from shardmill.errors import RunError
from shardmill.first_use import one_at_a_time, user_cache
from shardmill.ragged import Array
from shardmill.storage import files
from shardmill.storage.blobs import digest_of, digest_of_range
from shardmill.storage.cache import read_record, write_record

Tables = dict[str, Array]

_INDEX = "index"


def cached_tables(name: str, build: Callable[[], Tables]) -> Tables:
    """The read-only arrays saved as `name`, built first if they are missing or damaged."""
    # The suffix keeps clear of version 0.1.0, which stores a single file under the bare name.
    folder = user_cache("tokenizers") / f"{name}.tables"
    tables = _read(folder)
    if tables is None:
        with one_at_a_time(name.rpartition(".")[2]):
            if (tables := _read(folder)) is None:
                _write(folder, build())
                tables = _read(folder)
    if tables is None:
        raise RunError(f"{folder} was removed or damaged just after it was written. Run the command again.")
    return tables


def _write(folder: Path, tables: Tables) -> None:
    digests = {}
    for name, array in tables.items():
        content = io.BytesIO()
        # The kernels are compiled for C order.
        np.save(content, np.asarray(array, order="C"), allow_pickle=False)
        digests[name] = digest_of(content.getvalue())
        files.write_bytes(str(folder / f"{digests[name]}.npy"), content.getvalue())
    write_record(str(folder / _INDEX), digests)


def _read(folder: Path) -> Tables | None:
    digests = read_record(str(folder / _INDEX))
    if digests is None:
        return None
    tables = {}
    for name, digest in digests.items():
        path = folder / f"{digest}.npy"
        if not path.exists() or digest_of_range(str(path), 0, path.stat().st_size) != digest:
            return None
        tables[name] = np.asarray(np.load(path, mmap_mode="r"))
    return tables


def cached_json(name: str, build: Callable[[], bytes]) -> bytes:
    return cached_tables(name, lambda: {"json": np.frombuffer(build(), np.uint8)})["json"].tobytes()
