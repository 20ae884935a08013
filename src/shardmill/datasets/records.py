"""Records as named columns: the form in which they move between shards."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BytesIO
from typing import IO, Self

import numpy as np

from shardmill.ragged import Array, Ragged
from shardmill.storage.cache.receipts import Receipt, Sink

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
        first = parts[0]
        arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in first.arrays}
        return cls(arrays, {name: Ragged.concatenate([part.ragged[name] for part in parts]) for name in first.ragged})

    def store(self, sink: Sink) -> None:
        """Each column under its name, so that a later stage can read a range of it."""
        for name, array in self._flat().items():
            sink.array(name, array)

    @classmethod
    def load(cls, receipt: Receipt) -> Self:
        return cls._from_flat({name: receipt[name] for name in receipt.blobs})

    def write(self, stream: IO[bytes]) -> None:
        """All columns in one stretch of bytes, so that they cost one request."""
        flat = self._flat()
        for array in np.array(list(flat)), *flat.values():
            np.save(stream, array, allow_pickle=False)

    @classmethod
    def read(cls, data: bytes) -> Self:
        stream = BytesIO(data)
        return cls._from_flat({name: np.load(stream) for name in np.load(stream).tolist()})

    def _flat(self) -> dict[str, Array]:
        flat = dict(self.arrays)
        for name, column in self.ragged.items():
            flat |= {name: column.values, name + _OFFSETS: column.offsets}
        return flat

    @classmethod
    def _from_flat(cls, flat: dict[str, Array]) -> Self:
        ragged = {name: Ragged(flat[name], flat[name + _OFFSETS]) for name in flat if name + _OFFSETS in flat}
        return cls({name: flat[name] for name in flat if name.removesuffix(_OFFSETS) not in ragged}, ragged)
