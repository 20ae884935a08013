"""A shard's documents that belong to one set, as a chunk that can be mixed, shuffled and packed."""

from typing import NamedTuple, Self

import numpy as np

from shardmill.arrange.mixing import NO_TRAINING_DOCUMENTS
from shardmill.arrange.records import IDS, MASK, ORIGIN, Chunk, Records, Stock, store_sizes
from shardmill.corpus.chat.masks import ANSWER_ENDS
from shardmill.corpus.facts import Selection, SelectionFacts, Tokens
from shardmill.corpus.items import Wrapping, check_documents
from shardmill.corpus.plan import CorpusPlan
from shardmill.datasets.parts import first_rows
from shardmill.errors import InputError
from shardmill.ragged import Array, Ragged
from shardmill.steps.findings import tallied
from shardmill.storage.cache import Sink
from shardmill.storage.inputs.shards import Span
from shardmill.text.splice import join, spans


class SelectedDocuments(NamedTuple):
    tokens: Tokens
    selection: Selection
    wrapping: Wrapping
    # The shard's first row in the whole input.
    first_row: int

    def load(self) -> Records:
        stored, rows = self.tokens.ragged("tokens"), self.selection["rows"]
        places = np.searchsorted(self.tokens["rows"], rows)
        starts = stored.offsets[places]
        lengths = self.selection["sizes"] - self.wrapping.added
        columns = {IDS: self.wrapping.around(spans(stored.values, starts, lengths))}
        if MASK in self.tokens.blobs:
            mask = spans(self.tokens[MASK], starts, lengths)
            columns[MASK] = join([*[0] * len(self.wrapping.before), mask, *[0] * len(self.wrapping.after)], bool)
            # Where the appended separator replaces a conversation's own last token, it keeps that token's label.
            lasts = stored.offsets[places + 1] - 1
            replaced = (starts + lengths == lasts) & (stored.values[lasts] == self.wrapping.separator)
            columns[MASK].values[columns[MASK].offsets[1:][replaced] - 1] = self.tokens[MASK][lasts[replaced]]
        return Records({ORIGIN: self.first_row + rows.astype(np.int64)}, columns)


def store_selection(
    sink: Sink, shard: Tokens, rows: Array, documents: Ragged, wrapping: Wrapping, longest: int
) -> SelectionFacts:
    """Store the documents' rows and sizes. Unless `longest` is 0, each is truncated to at most that many tokens."""
    unlabelled = rows[:0]
    sizes = documents.lengths + wrapping.added
    cut_sizes = np.minimum(sizes, longest) if longest else sizes
    if longest and MASK in shard.blobs:
        lengths = _with_whole_answers(shard, rows, documents.lengths, longest - wrapping.added)
        kept = lengths > 0
        documents = spans(documents.values, documents.offsets[:-1][kept], documents.lengths[kept])
        unlabelled, rows, sizes, cut_sizes = rows[~kept], rows[kept], sizes[kept], lengths[kept] + wrapping.added
        sink.array("dropped_no_label", unlabelled)
    sink.array("rows", rows)
    return {
        "unlabelled": {"count": len(unlabelled), "first": unlabelled[:1].tolist()},
        **store_sizes(sink, cut_sizes),
        **check_documents(rows, documents, wrapping),
        "truncated": tallied(rows, cut_sizes < sizes),
    }


def _with_whole_answers(tokens: Tokens, rows: Array, lengths: Array, longest: int) -> Array:
    """Each conversation's length. One that is too long ends after its last answer that fits, or has none."""
    starts = tokens["tokens_offsets"][np.searchsorted(tokens["rows"], rows)]
    ends = np.append(0, tokens[ANSWER_ENDS])
    fitting = ends[ends.searchsorted(starts + longest, side="right") - 1] - starts
    return np.where(lengths <= longest, lengths, fitting.clip(min=0))


def check_any_selected(training: list[Selection], seq_len: int) -> None:
    if any(each.facts["items"] for each in training):
        return
    if any(each.facts["unlabelled"]["count"] for each in training):
        raise InputError(f"No conversation has a whole answer within its first {seq_len:,} tokens. Raise --seq_len.")
    raise InputError(NO_TRAINING_DOCUMENTS)


def stocks_by_source(
    plan: CorpusPlan, tokens: list[Tokens], selections: list[Selection], spans: list[list[Span]]
) -> dict[str, list[Stock]]:
    """The documents of one set. Each list has one entry per shard."""
    by_source: dict[str, list[Stock]] = {name: [] for name in plan.source_names}
    shards = zip(plan.shard_sources, tokens, selections, first_rows(spans), strict=True)
    for source, shard, selection, first_row in shards:
        by_source[source].append(Stock(SelectedDocuments(shard, selection, plan.wrapping, first_row), selection))
    return by_source


class SelectedSets(NamedTuple):
    # By source.
    training: dict[str, list[Stock]]
    # By the stem of the set. Empty without --valid_fraction.
    held_out: dict[str, list[Chunk]]
    # By the stem of the set, with one entry per shard.
    selections: dict[str, list[Selection]]

    @classmethod
    def of(cls, items: dict[str, dict[str, list[Stock]]], selections: dict[str, list[Selection]]) -> Self:
        """`items` are by set, training first, and then by source. Only the training set is mixed."""
        training, *others = items
        held_out = {name: [stock.chunk for stocks in items[name].values() for stock in stocks] for name in others}
        return cls(training=items[training], held_out=held_out, selections=selections)
