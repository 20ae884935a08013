"""From pairs to items of the form `bos a eos b eos`. Pairs and their truncation are only spans of the stored tokens.

To the mixture a pair is one item, and its size is all that the output holds of it. So the two directions of a pair
are sampled together, and the two items of an XlCo pair stay together until they are written.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from shardmill.arrange.mixing import Passes
from shardmill.arrange.packing import PackedChunk
from shardmill.arrange.records import IDS, ORIGIN, TARGET, Chunk, CountedChunk, Records, SizeFacts
from shardmill.ragged import Array, Ragged, join, spans
from shardmill.report.plots import StoredBins
from shardmill.report.summary import CountFacts
from shardmill.steps.findings import Tally
from shardmill.storage.cache import Receipt
from shardmill.tokenization import Tokens

_SPECIALS_PER_ITEM = 3
_SPECIALS_PER_XLCO_ITEM = 2
FIRST_LENGTH = "first_length"
# The ids before a text, and those after it.
Wrapping = tuple[tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True)
class ItemLayout:
    bos: int
    eos: int
    dtype: str
    # InfoXLM's script encodes each side with the tokenizer's special tokens: these, before and after.
    legacy_wrapping: Wrapping | None = None

    @property
    def is_legacy(self) -> bool:
        return self.legacy_wrapping is not None

    def side(self, tokens: Ragged) -> Ragged:
        if self.legacy_wrapping is None:
            return tokens
        before, after = self.legacy_wrapping
        return join([*before, tokens, *after])

    def side_spans(self, sides: Sequence[Ragged]) -> tuple[Array, Array]:
        """The start and length of each row's sides: one column for the source, one for the target."""
        starts, stops = np.empty((2, len(sides[0]), 2), np.int64)
        for column, tokens in enumerate(sides):
            whole = tokens.offsets[:-1], tokens.offsets[1:]
            starts[:, column], stops[:, column] = _without_outer(tokens, self.eos) if self.is_legacy else whole
        return starts, (stops - starts).astype(np.int32)


def _without_outer(tokens: Ragged, eos: int) -> tuple[Array, Array]:
    starts, stops = tokens.offsets[:-1].copy(), tokens.offsets[1:].copy()
    for edges, step, inside in ((starts, 1, 0), (stops, -1, -1)):
        rows = np.flatnonzero(starts < stops)
        while len(rows := rows[tokens.values[edges[rows] + inside] == eos]):
            edges[rows] += step
            rows = rows[starts[rows] < stops[rows]]
    return starts, stops


@dataclass(frozen=True)
class PairForm:
    """What the output holds of each pair."""

    layout: ItemLayout
    is_xlco: bool
    directions: int
    max_pos: int
    max_length: int
    # In the translation layout, the ids before and after the source, and those of the target. Nothing is then cut.
    wrappings: tuple[Wrapping, Wrapping] | None = None

    def truncated(self, lengths: Array) -> Array:
        """`max_length` removes one token at a time from the longer side, and from the target on a tie."""
        if self.wrappings:
            return lengths
        lengths = np.minimum(lengths, self.max_pos - 2)
        if not self.max_length:
            return lengths
        room = self.max_length - _SPECIALS_PER_ITEM
        source = np.minimum(lengths[:, 0], np.maximum(room - lengths[:, 1], (room + 1) // 2))
        return np.column_stack([source, np.minimum(lengths[:, 1], room - source)])

    def sizes(self, side_lengths: Array) -> Array:
        specials = 2 * _SPECIALS_PER_XLCO_ITEM if self.is_xlco else _SPECIALS_PER_ITEM
        if self.wrappings:
            specials = sum(len(ids) for side in self.wrappings for ids in side)
        sizes: Array = self.directions * (side_lengths.sum(axis=1, dtype=np.int64) + specials)
        return sizes

    def in_directions(self, passes: Sequence[Passes]) -> list[Passes]:
        """All forward items, and then any reversed ones. A shuffle gives the two directions unrelated places."""
        return [
            each._replace(chunk=cast(SelectedPairs, each.chunk)._replace(reverse=direction == 1), variant=direction)
            for direction in range(self.directions)
            for each in passes
        ]

    def as_items(self, ordered: Sequence[CountedChunk]) -> list[PackedChunk]:
        return [PackedChunk(XlcoItems(chunk) if self.is_xlco else chunk) for chunk, _ in ordered]


class SelectedPairs(NamedTuple):
    """A chunk that makes a shard's items from the stored tokens when it is loaded."""

    sides: Sequence[Receipt]
    pairs: Receipt
    cuts: Receipt
    form: PairForm
    # The shard's first row in the whole input.
    first_row: int
    reverse: bool = False

    def load(self) -> Records:
        layout, lengths = self.form.layout, self.cuts["lengths"]
        places = self.cuts["places"] if "places" in self.cuts.blobs else slice(None)
        starts, arrays = (
            self.pairs["starts"][places],
            {ORIGIN: self.first_row + self.pairs["rows"][places].astype(np.int64)},
        )
        first, second = (
            spans(layout.side(self.sides[side].ragged("tokens")).values, starts[:, side], lengths[:, side])
            for side in ((1, 0) if self.reverse else (0, 1))
        )
        if self.form.wrappings:
            (before, after), (before_target, after_target) = self.form.wrappings
            arrays[FIRST_LENGTH] = lengths[:, 0] + len(before) + len(after)
            return Records(
                arrays, {IDS: join([*before, first, *after, *before_target, second, *after_target], layout.dtype)}
            )
        between = [layout.eos]
        if self.form.is_xlco:
            between.append(layout.bos)
            arrays[FIRST_LENGTH] = lengths[:, 0] + _SPECIALS_PER_XLCO_ITEM
        return Records(arrays, {IDS: join([layout.bos, first, *between, second, layout.eos], layout.dtype)})


class XlcoItems(NamedTuple):
    """Pairs in their final order, each cut into its two items: `bos a eos`, and then `bos b eos`."""

    pairs: Chunk

    def load(self) -> Records:
        pairs = self.pairs.load()
        ids = pairs.ragged[IDS]
        offsets = np.repeat(ids.offsets, 2)[:-1]
        offsets[1::2] += pairs.arrays[FIRST_LENGTH]
        return Records({ORIGIN: np.repeat(pairs.arrays[ORIGIN], 2)}, {IDS: Ragged(ids.values, offsets)})


class SidesApart(NamedTuple):
    """Pairs in their final order, as one of their sides or, with no `side`, as sources with the targets for labels."""

    pairs: Chunk
    side: int | None

    def load(self) -> Records:
        items = XlcoItems(self.pairs).load()
        source, target = (items.take(np.arange(side, len(items), 2)) for side in (0, 1))
        if self.side is None:
            return Records(source.arrays, source.ragged | {TARGET: target.ragged[IDS]})
        return target if self.side else source


# The source and the target of a shard.
Sides = tuple[Tokens, Tokens]
# A shard's sound pairs: their `rows`, the `starts` and `lengths` of their tokens, and `marks` for the checks.
Pairs = Receipt[CountFacts]


class CutFacts(SizeFacts):
    """What the checks count among the final pairs. Lengths are those before truncation."""

    identical: Tally
    unknown: Tally
    spells_special: Tally
    truncated: Tally
    ratio: Tally
    uncut_tokens: int
    source: StoredBins
    target: StoredBins


# The final pairs: their `lengths` after truncation, their `sizes` in the output, and, if steps have dropped some of the
# sound pairs, their `places` among those.
Cuts = Receipt[CutFacts]
