"""A shard's documents that belong to one set, as a chunk that can be mixed, shuffled and packed."""

from typing import NamedTuple

import numpy as np

from shardmill.corpus.facts import Selection, Tokens
from shardmill.corpus.items import Wrapping
from shardmill.datasets.items import IDS, ORIGIN, Chunk, Stock
from shardmill.datasets.records import Records
from shardmill.text.splice import spans


class SelectedDocuments(NamedTuple):
    tokens: Tokens
    selection: Selection
    wrapping: Wrapping
    # The shard's first row in the whole input.
    first_row: int

    def load(self) -> Records:
        stored, rows = self.tokens.ragged("tokens"), self.selection["rows"]
        starts = stored.offsets[np.searchsorted(self.tokens["rows"], rows)]
        documents = spans(stored.values, starts, self.selection["sizes"] - self.wrapping.added)
        return Records({ORIGIN: self.first_row + rows.astype(np.int64)}, {IDS: self.wrapping.around(documents)})


class SelectedSets(NamedTuple):
    # By source.
    training: dict[str, list[Stock]]
    # By the stem of the set. Empty without --valid_fraction.
    held_out: dict[str, list[Chunk]]
    # By the stem of the set, with one entry per shard.
    selections: dict[str, list[Selection]]
