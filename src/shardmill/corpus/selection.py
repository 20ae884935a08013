"""A shard's documents that belong to one set, as a chunk that can be mixed, shuffled and packed."""

from typing import NamedTuple

import numpy as np

from shardmill.corpus.facts import Selection, Tokens
from shardmill.corpus.items import Wrapping
from shardmill.datasets.items import IDS, MASK, ORIGIN, Chunk, Stock
from shardmill.datasets.mixing import NO_TRAINING_DOCUMENTS
from shardmill.datasets.records import Records
from shardmill.errors import InputError
from shardmill.ragged import Array, Ragged
from shardmill.text.splice import join, spans


class SelectedDocuments(NamedTuple):
    tokens: Tokens
    selection: Selection
    wrapping: Wrapping
    # The shard's first row in the whole input.
    first_row: int

    def load(self) -> Records:
        stored, rows = self.tokens.ragged("tokens"), self.selection["rows"]
        starts = stored.offsets[np.searchsorted(self.tokens["rows"], rows)]
        lengths = self.selection["sizes"] - self.wrapping.added
        columns = {IDS: self.wrapping.around(spans(stored.values, starts, lengths))}
        if MASK in self.tokens.blobs:
            mask = spans(self.tokens[MASK], starts, lengths)
            columns[MASK] = join([*[0] * len(self.wrapping.before), mask, *[0] * len(self.wrapping.after)], bool)
        return Records({ORIGIN: self.first_row + rows.astype(np.int64)}, columns)


def with_labels(tokens: Tokens, rows: Array, documents: Ragged, longest: int) -> tuple[Array, Ragged, Array]:
    """The rows and tokens of the conversations that keep a label when cut to `longest`, and the other rows."""
    starts = tokens["tokens_offsets"][np.searchsorted(tokens["rows"], rows)]
    mask = tokens[MASK]
    # A first token is never a label.
    has_label = np.array(
        [
            mask[start + 1 : start + size].any()
            for start, size in zip(starts, documents.lengths.clip(max=longest), strict=True)
        ],
        bool,
    )
    kept = spans(documents.values, documents.offsets[:-1][has_label], documents.lengths[has_label])
    return rows[has_label], kept, rows[~has_label]


def check_any_selected(training: list[Selection], seq_len: int) -> None:
    if any(each.facts["items"] for each in training):
        return
    if any(each.facts["unlabelled"]["count"] for each in training):
        raise InputError(
            f"No conversation has an assistant token within its first {seq_len:,} tokens. Raise --seq_len."
        )
    raise InputError(NO_TRAINING_DOCUMENTS)


class SelectedSets(NamedTuple):
    # By source.
    training: dict[str, list[Stock]]
    # By the stem of the set. Empty without --valid_fraction.
    held_out: dict[str, list[Chunk]]
    # By the stem of the set, with one entry per shard.
    selections: dict[str, list[Selection]]
