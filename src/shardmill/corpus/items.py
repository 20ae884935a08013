"""From a shard's tokenized documents to the items of one set."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from shardmill.arrange.records import (
    IDS,
    MASK,
    ORIGIN,
    CountedChunk,
    Records,
    SizedChunk,
    SizeFacts,
    StoredItems,
    store_sizes,
)
from shardmill.arrange.repeats import are_kept
from shardmill.corpus.chat.masks import ANSWER_ENDS
from shardmill.ragged import Array, Ragged, join, offsets_of, spans
from shardmill.report.plots import Bins, StoredBins
from shardmill.steps.findings import Tally, tallied
from shardmill.storage.cache import Receipt, Sink
from shardmill.text.frozen import FrozenTokenizer
from shardmill.tokenization import Tokens


class SelectionFacts(SizeFacts):
    unknown: Tally
    # Of log2 of the documents' lengths.
    lengths: StoredBins
    # Records that were cut to fit an item.
    truncated: Tally
    # Conversations that were dropped, as that would have cut off all that the assistant says.
    unlabelled: Tally


# A shard's documents in one set: their `rows`, the `starts` of their tokens, and the `sizes` of their items.
Selected = Receipt[SelectionFacts]


@dataclass(frozen=True)
class Wrapping:
    """The ids around each document."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    # The last of `after`, if a document must end with exactly one.
    separator: int | None = None

    @classmethod
    def usual(cls, tokenizer: FrozenTokenizer) -> Self:
        """What the default options give."""
        after, eod = tokenizer.suffix_ids, tokenizer.eod_id
        return cls(tokenizer.prefix_ids, after if eod is None or after[-1:] == (eod,) else (*after, eod))

    def is_stored_in(self, tokens: Tokens) -> bool:
        return bool(tokens["wrapping"].tolist() == [*self.before, -1, *self.after])

    @property
    def added(self) -> int:
        return len(self.before) + len(self.after)

    def around(self, documents: Ragged) -> Ragged:
        return join([*self.before, documents, *self.after], documents.values.dtype) if self.added else documents


class Selection(NamedTuple):
    """Which of a shard's documents belong to one set, and how they become items."""

    wrapping: Wrapping
    valid_fraction: float
    is_validation: bool
    # A record that must lie in one item is cut to this many tokens. 0 means none is.
    longest: int


def select_documents(sink: Sink, shard: Tokens, kept: Receipt, selection: Selection) -> SelectionFacts:
    """Store the `rows` of the documents, and the `starts` and `sizes` of their items."""
    rows, wrapping = shard["rows"], selection.wrapping
    held_out = shard["hashes"] < np.uint64(min(int(selection.valid_fraction * 2**64), 2**64 - 1))
    chosen = are_kept(kept, rows) & (held_out == selection.is_validation)
    # A document whose text ends in the separator loses it here, since one is appended to each.
    lengths = shard["lengths"] - (shard["last_ids"] == wrapping.separator)
    rows, starts, lengths, unknown = (each[chosen] for each in (rows, shard["starts"], lengths, shard["unknown"]))
    cut, has_label = lengths, np.ones(len(rows), bool)
    if selection.longest:
        cut = np.minimum(lengths, selection.longest - wrapping.added)
    if selection.longest and MASK in shard.blobs:
        cut = _to_whole_answers(shard[ANSWER_ENDS], starts, lengths, selection.longest - wrapping.added)
        has_label = cut > 0
        sink.array("dropped_no_label", rows[~has_label])
    unlabelled = tallied(rows, ~has_label)
    rows, starts, lengths, cut, unknown = (each[has_label] for each in (rows, starts, lengths, cut, unknown))
    sink.array("rows", rows)
    sink.array("starts", starts)
    return {
        **store_sizes(sink, cut + wrapping.added),
        "unknown": tallied(rows, unknown),
        "lengths": Bins.of(np.log2(lengths + wrapping.added)).stored(),
        "truncated": tallied(rows, cut < lengths),
        "unlabelled": unlabelled,
    }


def _to_whole_answers(answer_ends: Array, starts: Array, lengths: Array, longest: int) -> Array:
    """Each conversation's length. One that is too long ends after its last answer that fits, or has none."""
    ends = np.append(0, answer_ends)
    fitting = ends[ends.searchsorted(starts + longest, side="right") - 1] - starts
    return np.where(lengths <= longest, lengths, fitting.clip(min=0))


def select_sentences(sink: Sink, shard: Tokens, wrapping: Wrapping, appends_eod: bool, is_neox: bool) -> SelectionFacts:
    """For --keep_empty: an empty document keeps its place, and each sentence is an item, as in Megatron-LM."""
    rows, lengths = shard["rows"], shard["lengths"]
    starts, sizes, edges = shard["starts"], lengths, np.arange(len(rows) + 1)
    if "sentence_edges" in shard.blobs:
        offsets, edges = shard["sentence_offsets"], shard["sentence_edges"]
        starts, sizes = offsets[:-1], np.diff(offsets)
    is_item = sizes + wrapping.added > appends_eod
    counts = np.diff(offsets_of(is_item)[edges])
    # Only the last sentence of a document keeps the end-of-document token.
    lacks_eod = np.full(counts.sum(), appends_eod)
    lacks_eod[np.cumsum(counts)[counts > 0] - 1] = False
    sink.array("rows", np.repeat(rows, counts))
    sink.array("starts", starts[is_item].clip(max=shard.blobs["tokens"].rows))
    sink.array("lacks_eod", lacks_eod)
    # GPT-NeoX passes over a record that has no text at all.
    sink.array("items_per_document", (counts[np.diff(edges) > 0] if is_neox else counts).astype(np.uint32))
    none = tallied(rows[:0], rows[:0])
    return {
        **store_sizes(sink, sizes[is_item] + wrapping.added - lacks_eod),
        "unknown": tallied(rows, shard["unknown"]),
        "lengths": Bins.of(np.log2(lengths[lengths > 0] + wrapping.added)).stored(),
        "truncated": none,
        "unlabelled": none,
    }


class SelectedDocuments(NamedTuple):
    """A chunk that makes its items from the stored tokens when it is loaded."""

    tokens: Tokens
    selected: Selected
    wrapping: Wrapping
    # The shard's first row in the whole input.
    first_row: int

    def as_stored(self) -> StoredItems | None:
        """If the items are all of the stored tokens, and nothing else."""
        ids, facts = self.tokens.blobs["tokens"], self.selected.facts
        is_whole = (facts["items"], facts["tokens"]) == (self.tokens.facts["kept"], ids.rows)
        if is_whole and self._are_spans(self.selected["sizes"]):
            return StoredItems(ids, self.selected["sizes"], self._origins())
        return None

    def load(self) -> Records:
        stored, wrapping = self.tokens["tokens"], self.wrapping
        starts, sizes = self.selected["starts"], self.selected["sizes"].astype(np.int64)
        if self._are_spans(sizes):
            return Records({ORIGIN: self._origins()}, {IDS: spans(stored, starts - len(wrapping.before), sizes)})
        lengths = sizes - wrapping.added + (self.selected["lacks_eod"] if "lacks_eod" in self.selected.blobs else 0)
        ids = wrapping.around(spans(stored, starts, lengths))
        columns = {IDS: spans(ids.values, ids.offsets[:-1], sizes)}
        if MASK in self.tokens.blobs:
            mask = spans(self.tokens[MASK], starts, lengths)
            columns[MASK] = join([*[0] * len(wrapping.before), mask, *[0] * len(wrapping.after)], bool)
            # Where the appended separator replaces a conversation's own last token, it keeps that token's label.
            lasts = starts + self._whole_lengths() - 1
            replaced = (starts + lengths == lasts) & (stored[lasts] == wrapping.separator)
            columns[MASK].values[columns[MASK].offsets[1:][replaced] - 1] = self.tokens[MASK][lasts[replaced]]
        return Records({ORIGIN: self._origins()}, columns)

    def _are_spans(self, sizes: Array) -> bool:
        """Whether each item is stored as it is to be written."""
        if (
            MASK in self.tokens.blobs
            or "lacks_eod" in self.selected.blobs
            or not self.wrapping.is_stored_in(self.tokens)
        ):
            return False
        return np.array_equal(sizes, self._whole_lengths() + self.wrapping.added)

    def _whole_lengths(self) -> Array:
        lengths: Array = self.tokens["lengths"][np.searchsorted(self.tokens["rows"], self.selected["rows"])]
        return lengths

    def _origins(self) -> Array:
        return self.first_row + self.selected["rows"].astype(np.int64)


class Sets(NamedTuple):
    # By source.
    training: dict[str, list[SizedChunk]]
    # By the stem of the set, if there is one. It is never mixed or shuffled.
    validation: dict[str, list[CountedChunk]]
    # Every shard's training documents, and then any validation documents of each.
    selected: list[Selected]

    @property
    def documents(self) -> list[Selected]:
        """Empty where each document is one item."""
        return [each for each in self.selected if "items_per_document" in each.blobs]
