"""Items of the form `bos a eos b eos`. Pairs and their truncation are only spans of the stored tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardmill.ragged import Array, Ragged
from shardmill.text.splice import join, spans

_SPECIALS_AN_ITEM = 3


@dataclass(frozen=True)
class Layout:
    bos: int
    eos: int
    dtype: str
    # InfoXLM's script encodes each side with the tokenizer's special tokens: these, before and after.
    legacy_wrapping: tuple[tuple[int, ...], tuple[int, ...]] | None = None

    def side(self, tokens: Ragged) -> Ragged:
        if self.legacy_wrapping is None:
            return tokens
        before, after = self.legacy_wrapping
        return join([*before, tokens, *after])


@dataclass(frozen=True)
class Pairs:
    """The rows that are kept, with the span of each side: one column for the source, one for the target."""

    read: int
    rows: Array
    starts: Array
    lengths: Array
    with_inner_eos: Array


def pair(source: Ragged, target: Ragged, layout: Layout) -> Pairs:
    assert len(source) == len(target)
    legacy = layout.legacy_wrapping is not None
    starts, stops = np.empty((2, len(source), 2), np.int64)
    inner_eos = np.zeros(len(source), bool)
    for column, tokens in enumerate(map(layout.side, (source, target))):
        start, stop = tokens.offsets[:-1], tokens.offsets[1:]
        if legacy:
            start, stop = _without_outer(tokens, layout.eos)
        found = np.flatnonzero(tokens.values == layout.eos)
        inner_eos |= np.searchsorted(found, stop) > np.searchsorted(found, start)
        starts[:, column], stops[:, column] = start, stop
    lengths = (stops - starts).astype(np.int32)
    keep = np.ones(len(source), bool) if legacy else (lengths > 0).all(axis=1)
    return Pairs(len(source), np.flatnonzero(keep), starts[keep], lengths[keep], np.flatnonzero(inner_eos & keep))


def _without_outer(tokens: Ragged, eos: int) -> tuple[Array, Array]:
    starts, stops = tokens.offsets[:-1].copy(), tokens.offsets[1:].copy()
    for edges, step, inside in ((starts, 1, 0), (stops, -1, -1)):
        rows = np.flatnonzero(starts < stops)
        while len(rows := rows[tokens.values[edges[rows] + inside] == eos]):
            edges[rows] += step
            rows = rows[starts[rows] < stops[rows]]
    return starts, stops


def truncate(lengths: Array, max_pos: int, max_length: int) -> Array:
    """`max_length` takes a token at a time from the longer side, and from the target on a tie."""
    lengths = np.minimum(lengths, max_pos - 2)
    if not max_length:
        return lengths
    room = max_length - _SPECIALS_AN_ITEM
    source = np.minimum(lengths[:, 0], np.maximum(room - lengths[:, 1], (room + 1) // 2))
    return np.column_stack([source, np.minimum(lengths[:, 1], room - source)])


def items(sides: Sequence[Ragged], starts: Array, lengths: Array, layout: Layout, reverse: bool) -> Ragged:
    first, second = (
        spans(layout.side(sides[column]).values, starts[:, column], lengths[:, column])
        for column in ((1, 0) if reverse else (0, 1))
    )
    return join([layout.bos, first, layout.eos, second, layout.eos], layout.dtype)
