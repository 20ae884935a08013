"""Rows of unequal length in flat arrays, so that no Python object stands for a token or an atom."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]

_BYTES_PER_TEXT = 32
# From this mean length on, copying each row as a slice is faster than indexing each value.
_LONG_ROW = 100


def offsets_of(lengths: ArrayLike) -> Array:
    """Where each row starts, and where the last one ends."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def positions_of(starts: Array, lengths: Array) -> Array:
    """The concatenation of `range(start, start + length)` over the rows."""
    offsets = offsets_of(lengths)
    positions: Array = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    return positions


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. Offsets are int64 and start at 0."""

    values: Array
    offsets: Array

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[int]], dtype: DTypeLike = np.int32) -> Self:
        offsets = offsets_of([len(row) for row in rows])
        return cls(np.fromiter(chain.from_iterable(rows), dtype, int(offsets[-1])), offsets)

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> Self:
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def take(self, rows: Array) -> "Ragged":
        lengths = self.lengths[rows]
        offsets = offsets_of(lengths)
        if offsets[-1] > _LONG_ROW * len(rows):
            starts = self.offsets[rows]
            slices = map(slice, starts.tolist(), (starts + lengths).tolist())
            return Ragged(np.concatenate(list(map(self.values.__getitem__, slices))), offsets)
        values = np.empty((offsets[-1], *self.values.shape[1:]), self.values.dtype)
        # A few rows at a time, since an index costs eight bytes per value.
        edges = [*np.searchsorted(offsets, range(0, len(values), 1 << 18)).tolist(), len(rows)]
        for first, last in pairwise(edges):
            positions = positions_of(self.offsets[rows[first:last]], lengths[first:last])
            self.values.take(positions, axis=0, out=values[offsets[first] : offsets[last]], mode="clip")
        return Ragged(values, offsets)

    def tolist(self) -> list[list[int]]:
        return [self[row].tolist() for row in range(len(self))]


@dataclass(frozen=True)
class Texts:
    """Text `i` is the valid UTF-8 in `data[starts[i]:stops[i]]`. Bytes between texts mean nothing."""

    data: bytes
    starts: Array
    stops: Array

    @classmethod
    def from_strings(cls, strings: Iterable[str]) -> Self:
        return cls.from_bytes([string.encode() for string in strings])

    @classmethod
    def from_bytes(cls, encoded: Sequence[bytes]) -> Self:
        offsets = offsets_of([len(text) for text in encoded])
        return cls(b"".join(encoded), offsets[:-1], offsets[1:])

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> Array:
        lengths: Array = self.stops - self.starts
        return lengths

    def take(self, rows: Array | slice) -> "Texts":
        return Texts(self.data, self.starts[rows], self.stops[rows])

    def batches(self, size: int) -> list[slice]:
        """Runs of texts with about this many bytes. Each text counts for a little more, so empty ones add up too."""
        batch_of_text = offsets_of(self.lengths + _BYTES_PER_TEXT)[:-1] // size
        firsts = np.flatnonzero(np.diff(batch_of_text, prepend=-1)).tolist()
        return [slice(first, last) for first, last in pairwise([*firsts, len(self)])]

    def as_bytes(self) -> Iterator[bytes]:
        return map(self.data.__getitem__, map(slice, self.starts.tolist(), self.stops.tolist()))

    def hashes(self) -> Array:
        """Stable across releases: the split of a corpus into train and valid rests on them."""
        return np.fromiter(map(xxhash.xxh3_64_intdigest, self.as_bytes()), np.uint64, len(self))

    def fingerprints(self) -> Array:
        """128 bits per text, as two columns. With 64, a billion texts have a 3% chance of a false duplicate."""
        return (
            np.fromiter(map(xxhash.xxh3_128_digest, self.as_bytes()), "S16", len(self)).view(np.uint64).reshape(-1, 2)
        )

    def strings(self) -> list[str]:
        return [text.decode() for text in self.as_bytes()]


def is_among(hashes: Array, ordered: Array) -> Array:
    if not len(ordered):
        return np.zeros(len(hashes), bool)
    found: Array = ordered.take(np.searchsorted(ordered, hashes), mode="clip") == hashes
    return found


def recurs(hashes: Array) -> Array:
    """Marks each hash that occurs more than once."""
    ordered = np.sort(hashes)
    return is_among(hashes, np.unique(ordered[1:][ordered[1:] == ordered[:-1]]))


def spans(values: Array, starts: Array, lengths: Array) -> Ragged:
    """`values[start:start + length]` for each row. The spans must be in order and not overlap."""
    offsets = offsets_of(lengths)
    if offsets[-1] == len(values):
        return Ragged(values, offsets)
    edges = np.column_stack([starts, starts + lengths]).ravel()
    runs = np.diff(edges, prepend=0, append=len(values))
    return Ragged(values[np.repeat(np.arange(len(runs)) % 2 == 1, runs)], offsets)


def occurrences(values: Array, starts: Array, lengths: Array, token: int | None) -> Array:
    """How often each span holds a token."""
    if token is None or not len(found := np.flatnonzero(values == token)):
        return np.zeros(len(starts), np.int64)
    return np.searchsorted(found, starts + lengths) - np.searchsorted(found, starts)


def join(columns: Sequence[Ragged | int], dtype: DTypeLike = np.int32) -> Ragged:
    """Row `i` is row `i` of each column in turn. A number stands for that one token in every row."""
    rows = next(len(column) for column in columns if isinstance(column, Ragged))
    lengths = np.ones((rows, len(columns)), np.int64)
    for number, column in enumerate(columns):
        if isinstance(column, Ragged):
            lengths[:, number] = column.lengths
    starts = offsets_of(lengths.ravel())
    values = np.empty(starts[-1], dtype)
    for number, column in enumerate(columns):
        if isinstance(column, Ragged):
            chosen = np.tile(np.arange(len(columns)) == number, rows)
            values[np.repeat(chosen, lengths.ravel())] = column.values
        else:
            values[starts[number : -1 : len(columns)]] = column
    return Ragged(values, starts[:: len(columns)])
