"""A shard's final pairs, as a chunk that can be mixed and shuffled.

To the mixture a pair is one item, and its size is all that the output holds of it. So the two directions of a pair
are sampled together, and the two items of an XlCo pair stay together until they are written.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from shardmill.arrange.mixing import Passes
from shardmill.arrange.packing import PackedChunk
from shardmill.arrange.records import IDS, ORIGIN, Chunk, Records
from shardmill.ragged import Array, Ragged
from shardmill.tlm import pairing
from shardmill.tlm.facts import Cuts, Pairs, Sides
from shardmill.tlm.pairing import ItemLayout

_FIRST_LENGTH = "first_length"
_SPECIALS_PER_XLCO_ITEM = 2


@dataclass(frozen=True)
class PairForm:
    """What the output holds of each pair."""

    layout: ItemLayout
    is_xlco: bool
    directions: int
    max_pos: int
    max_length: int

    def sizes(self, side_lengths: Array) -> Array:
        specials = 2 * _SPECIALS_PER_XLCO_ITEM if self.is_xlco else pairing.SPECIALS_PER_ITEM
        sizes: Array = self.directions * (side_lengths.sum(axis=1, dtype=np.int64) + specials)
        return sizes


class SelectedPairs(NamedTuple):
    sides: Sides
    pairs: Pairs
    cuts: Cuts
    form: PairForm
    # The shard's first row in the whole input.
    first_row: int
    reverse: bool = False

    def load(self) -> Records:
        tokens = [side.ragged("tokens") for side in self.sides]
        starts, lengths = self.pairs["starts"], self.cuts["lengths"]
        arrays = {ORIGIN: self.first_row + self.pairs["rows"].astype(np.int64)}
        if not self.form.is_xlco:
            return Records(arrays, {IDS: pairing.items(tokens, starts, lengths, self.form.layout, self.reverse)})
        arrays[_FIRST_LENGTH] = lengths[:, 0] + _SPECIALS_PER_XLCO_ITEM
        return Records(arrays, {IDS: pairing.xlco_pairs(tokens, starts, lengths, self.form.layout)})


def in_directions(passes: Sequence[Passes], form: PairForm) -> list[Passes]:
    """All forward items, and then any reversed ones. A shuffle gives the two directions unrelated places."""
    return [
        each._replace(chunk=cast(SelectedPairs, each.chunk)._replace(reverse=direction == 1), variant=direction)
        for direction in range(form.directions)
        for each in passes
    ]


class XlcoItems(NamedTuple):
    """Pairs in their final order, each cut into its two items."""

    pairs: Chunk

    def load(self) -> Records:
        pairs = self.pairs.load()
        ids = pairs.ragged[IDS]
        offsets = np.repeat(ids.offsets, 2)[:-1]
        offsets[1::2] += pairs.arrays[_FIRST_LENGTH]
        return Records({ORIGIN: np.repeat(pairs.arrays[ORIGIN], 2)}, {IDS: Ragged(ids.values, offsets)})


def as_items(ordered: Sequence[Chunk], form: PairForm) -> list[PackedChunk]:
    return [PackedChunk(XlcoItems(chunk) if form.is_xlco else chunk) for chunk in ordered]
