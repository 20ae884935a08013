"""Items of the form `bos a eos b eos`. Pairs and their truncation are only spans of the stored tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardmill.ragged import Array, Ragged
from shardmill.text.splice import join, occurrences, spans

SPECIALS_PER_ITEM = 3


@dataclass(frozen=True)
class ItemLayout:
    bos: int
    eos: int
    dtype: str
    # InfoXLM's script encodes each side with the tokenizer's special tokens: these, before and after.
    legacy_wrapping: tuple[tuple[int, ...], tuple[int, ...]] | None = None

    @property
    def is_legacy(self) -> bool:
        return self.legacy_wrapping is not None

    def side(self, tokens: Ragged) -> Ragged:
        if self.legacy_wrapping is None:
            return tokens
        before, after = self.legacy_wrapping
        return join([*before, tokens, *after])


def side_spans(sides: Sequence[Ragged], layout: ItemLayout) -> tuple[Array, Array]:
    """The start and length of each row's sides: one column for the source, one for the target."""
    starts, stops = np.empty((2, len(sides[0]), 2), np.int64)
    for column, tokens in enumerate(sides):
        whole = tokens.offsets[:-1], tokens.offsets[1:]
        starts[:, column], stops[:, column] = _without_outer(tokens, layout.eos) if layout.is_legacy else whole
    return starts, (stops - starts).astype(np.int32)


def pair_occurrences(sides: Sequence[Ragged], starts: Array, lengths: Array, token: int | None) -> Array:
    source, target = (occurrences(sides[side].values, starts[:, side], lengths[:, side], token) for side in (0, 1))
    total: Array = source + target
    return total


def _without_outer(tokens: Ragged, eos: int) -> tuple[Array, Array]:
    starts, stops = tokens.offsets[:-1].copy(), tokens.offsets[1:].copy()
    for edges, step, inside in ((starts, 1, 0), (stops, -1, -1)):
        rows = np.flatnonzero(starts < stops)
        while len(rows := rows[tokens.values[edges[rows] + inside] == eos]):
            edges[rows] += step
            rows = rows[starts[rows] < stops[rows]]
    return starts, stops


def truncate(lengths: Array, max_pos: int, max_length: int) -> Array:
    """`max_length` removes one token at a time from the longer side, and from the target on a tie."""
    lengths = np.minimum(lengths, max_pos - 2)
    if not max_length:
        return lengths
    room = max_length - SPECIALS_PER_ITEM
    source = np.minimum(lengths[:, 0], np.maximum(room - lengths[:, 1], (room + 1) // 2))
    return np.column_stack([source, np.minimum(lengths[:, 1], room - source)])


def items(sides: Sequence[Ragged], starts: Array, lengths: Array, layout: ItemLayout, reverse: bool) -> Ragged:
    source, target = _cut_sides(sides, starts, lengths, layout)
    first, second = (target, source) if reverse else (source, target)
    return join([layout.bos, first, layout.eos, second, layout.eos], layout.dtype)


def xlco_pairs(sides: Sequence[Ragged], starts: Array, lengths: Array, layout: ItemLayout) -> Ragged:
    """Each row is the two items of a pair: `bos a eos`, then `bos b eos`."""
    source, target = _cut_sides(sides, starts, lengths, layout)
    return join([layout.bos, source, layout.eos, layout.bos, target, layout.eos], layout.dtype)


def _cut_sides(sides: Sequence[Ragged], starts: Array, lengths: Array, layout: ItemLayout) -> list[Ragged]:
    return [spans(layout.side(sides[column]).values, starts[:, column], lengths[:, column]) for column in (0, 1)]
