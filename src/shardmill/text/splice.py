"""Cut and join rows of tokens. A boolean mask costs one byte per token, where an index would cost eight."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from shardmill.ragged import Array, Ragged, offsets_of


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
