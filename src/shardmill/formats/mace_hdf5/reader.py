"""Read frames back from a shard, ours or MACE's own."""

import os
from typing import Any

import numpy as np

from shardmill.errors import InputError
from shardmill.formats.frames import PROPERTIES
from shardmill.formats.mace_hdf5.names import BATCH, FRAME_PREFIX, NONE
from shardmill.storage.files import is_local, locate
from shardmill.storage.stores.urls import absolute

CHECKED_FRAMES = 32
# A frame is a few kilobytes in one place, so reading far ahead would be wasted under a shuffle.
_REMOTE_BLOCK = 256 << 10
_FRAME_DATASETS = ("atomic_numbers", "positions", "cell", "pbc", "weight", "config_type")


class ShardFile:
    """A shard at a path or fsspec URL. Each process opens it for itself, at first use."""

    def __init__(self, url: str) -> None:
        self.url = absolute(url)
        self._batch: Any = None
        self._opened_by: int | None = None
        self._length = 0

    def __reduce__(self) -> tuple[type["ShardFile"], tuple[str]]:
        return type(self), (self.url,)

    def __len__(self) -> int:
        self._open()
        return self._length

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"frame {index} of a shard that has {len(self)}")
        group = self._batch[f"{FRAME_PREFIX}{index % len(self)}"]
        frame = {name: _value(group[name]) for name in _FRAME_DATASETS}
        for part in ("properties", "property_weights"):
            frame[part] = {name: _value(dataset) for name, dataset in group[part].items()}
        return frame

    def close(self) -> None:
        """Let go of the file. A later use opens it again."""
        if self._opened_by == os.getpid():
            self._batch.file.close()
        self._batch = self._opened_by = None

    def check(self) -> None:
        """Every frame's name is there, and a sample spread from the first to the last reads in full."""
        try:
            fault = self._fault()
        # h5py reports damage under any of these, by where the library meets it.
        except (OSError, KeyError, RuntimeError, ValueError, TypeError, AttributeError) as error:
            fault = "no such file" if isinstance(error, FileNotFoundError) else str(error).partition("\n")[0][:200]
        finally:
            self.close()
        if fault:
            raise InputError(f"{self.url}: not a readable MACE shard: {fault}. Write it again.")

    def _fault(self) -> str | None:
        count = len(self)
        if list(self._batch.file) != [BATCH]:
            return f"it holds more than {BATCH}, and MACE takes every root key for a batch"
        if not count:
            return "it has no frames"
        seen = np.zeros(count, bool)

        def note(name: bytes) -> None:
            digits = name.rpartition(b"_")[2]
            if digits.isdigit() and int(digits) < count and name == f"{FRAME_PREFIX}{int(digits)}".encode():
                seen[int(digits)] = True

        # One pass over the index; iterating over the group would search it afresh for each name.
        self._batch.id.links.iterate(note)
        if not seen.all():
            return f"{FRAME_PREFIX}{seen.argmin()} is missing"
        for index in np.unique(np.linspace(0, count - 1, CHECKED_FRAMES).astype(int)).tolist():
            if fault := _frame_fault(self[index]):
                return f"{FRAME_PREFIX}{index} {fault}"
        return None

    def _open(self) -> None:
        if self._opened_by == os.getpid():
            return
        import h5py

        source: Any = self.url
        if not is_local(self.url):
            filesystem, path = locate(self.url)
            source = filesystem.open(path, "rb", block_size=_REMOTE_BLOCK, cache_type="blockcache")
        self._batch = h5py.File(source, "r")[BATCH]
        self._length = len(self._batch)
        self._opened_by = os.getpid()


def _value(dataset: Any) -> Any:
    value = dataset[()]
    if not isinstance(value, bytes):
        return value
    return None if value == NONE.encode() else value.decode()


def _frame_fault(frame: dict[str, Any]) -> str | None:
    for part in ("properties", "property_weights"):
        if missing := [name for name in PROPERTIES if name not in frame[part]]:
            return f"lacks {part}/{missing[0]}"
    atoms = np.size(frame["atomic_numbers"])
    shapes = {"atomic_numbers": (atoms,), "positions": (atoms, 3), "cell": (3, 3), "pbc": (3,), "weight": ()}
    values = frame | {"forces": frame["properties"]["forces"]}
    if values["forces"] is not None:
        shapes["forces"] = (atoms, 3)
    for name, shape in shapes.items():
        if np.shape(values[name]) != shape:
            return f"has {name} of shape {np.shape(values[name])}, not {shape}"
    return None
