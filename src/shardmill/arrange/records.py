"""Records as named columns: the form in which they move between shards."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO, NamedTuple, Protocol, Self, TypedDict, runtime_checkable

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from shardmill.ragged import Array, Ragged
from shardmill.storage.blobs import Blob
from shardmill.storage.cache import Receipt, Sink

_OFFSETS = "_offsets"


@dataclass(frozen=True)
class Records:
    """Each of `arrays` has one row per record, and there is at least one. Each of `ragged` has a run of rows."""

    arrays: dict[str, Array]
    ragged: dict[str, Ragged] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def take(self, rows: Array) -> "Records":
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        return Records(arrays, {name: column.take(rows) for name, column in self.ragged.items()})

    def with_arrays(self, **arrays: Array) -> "Records":
        return Records(self.arrays | arrays, self.ragged)

    @classmethod
    def concatenate(cls, parts: Sequence["Records"]) -> Self:
        """Where a part lacks a column that another has, its records get zeros, or empty runs."""
        arrays = {name: array for part in parts for name, array in part.arrays.items()}
        ragged = {name: column for part in parts for name, column in part.ragged.items()}
        filled = [part._with_blanks(arrays, ragged) for part in parts]
        return cls(
            {name: np.concatenate([part.arrays[name] for part in filled]) for name in arrays},
            {name: Ragged.concatenate([part.ragged[name] for part in filled]) for name in ragged},
        )

    def _with_blanks(self, arrays: dict[str, Array], ragged: dict[str, Ragged]) -> "Records":
        blank_arrays = {
            name: np.zeros((len(self), *arrays[name].shape[1:]), arrays[name].dtype)
            for name in arrays.keys() - self.arrays.keys()
        }
        blank_ragged = {
            name: Ragged(ragged[name].values[:0], np.zeros(len(self) + 1, np.int64))
            for name in ragged.keys() - self.ragged.keys()
        }
        return Records(self.arrays | blank_arrays, self.ragged | blank_ragged)

    def store(self, sink: Sink) -> None:
        """Each column under its name, so that a later stage can read a range of it."""
        for name, array in self._flat().items():
            sink.array(name, array)

    @classmethod
    def load(cls, receipt: Receipt) -> Self:
        return cls._from_flat({name: receipt[name] for name in receipt.blobs})

    def write(self, stream: IO[bytes]) -> None:
        """A line of JSON that describes the columns, and then all of them, so that they cost one request."""
        flat = self._flat()
        layout = [(name, dtype_to_descr(array.dtype), array.shape) for name, array in flat.items()]
        stream.write(json.dumps(layout).encode() + b"\n")
        for array in flat.values():
            stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    @classmethod
    def read(cls, data: bytes) -> Self:
        """The columns are read-only views of `data`."""
        start, flat = data.index(b"\n") + 1, dict[str, Array]()
        for name, description, shape in json.loads(data[:start]):
            flat[name] = np.ndarray(shape, descr_to_dtype(description), data, start)
            start += flat[name].nbytes
        return cls._from_flat(flat)

    def _flat(self) -> dict[str, Array]:
        flat = dict(self.arrays)
        for name, column in self.ragged.items():
            flat |= {name: column.values, name + _OFFSETS: column.offsets}
        return flat

    @classmethod
    def _from_flat(cls, flat: dict[str, Array]) -> Self:
        ragged = {name: Ragged(flat[name], flat[name + _OFFSETS]) for name in flat if name + _OFFSETS in flat}
        return cls({name: flat[name] for name in flat if name.removesuffix(_OFFSETS) not in ragged}, ragged)


# Items of tokens travel to a trainer as `Records` with these columns.
# `ids` holds the tokens, and any other ragged column has one value per token too. `origin` is the row of the whole
# input that the item starts at. An item that holds several records, as a block of sentences does, counts them
# in `records`.
IDS = "ids"
# In a conversation, whether each token is the assistant's.
MASK = "mask"
# For a translation model, once the items are in their final order: the labels, which have lengths of their own.
TARGET = "target"
ORIGIN = "origin"
RECORDS = "records"


class Chunk(Protocol):
    """Items that fit in memory. A stage is given the chunk and loads it, so they are not stored once more.

    Each kind of chunk is a NamedTuple, so that the receipts in it count towards the cache key and the DAG's edges.
    """

    def load(self) -> Records: ...


class CountedChunk(NamedTuple):
    chunk: Chunk
    tokens: int


class StoredItems(NamedTuple):
    """Items that lie in the cache just as they are to be written."""

    ids: Blob
    sizes: Array
    origins: Array


@runtime_checkable
class MayBeStored(Protocol):
    def as_stored(self) -> StoredItems | None: ...


class SizeFacts(TypedDict):
    items: int
    tokens: int
    records: int


class SizedChunk(NamedTuple):
    """A chunk of one source that mixing draws from. `measured` holds its items' `sizes`, and `records` if they vary."""

    chunk: Chunk
    measured: Receipt[SizeFacts]

    @property
    def counted(self) -> CountedChunk:
        return CountedChunk(self.chunk, self.measured.facts["tokens"])


class Stored(NamedTuple):
    receipt: Receipt

    def load(self) -> Records:
        return Records.load(self.receipt)


def store_sizes(sink: Sink, sizes: Array) -> SizeFacts:
    """For a chunk whose items are one record each."""
    sink.array("sizes", sizes.astype(np.int32))
    return {"items": len(sizes), "tokens": int(sizes.sum()), "records": len(sizes)}
