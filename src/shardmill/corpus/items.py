"""From a shard's tokenized documents to the items of one set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardmill.arrange.repeats import write_keys
from shardmill.corpus.documents import Documents
from shardmill.corpus.facts import CheckFacts, TokenFacts, Tokens
from shardmill.datasets.density import density
from shardmill.datasets.engine_use import engine_facts
from shardmill.formats.indexed import dtype_for
from shardmill.ragged import Array, Ragged, is_among, offsets_of
from shardmill.report.plots import Bins
from shardmill.report.summary import CountFacts
from shardmill.steps.findings import tallied
from shardmill.storage.cache import Receipt, Sink
from shardmill.text.engines import Encoded
from shardmill.text.splice import join, occurrences, spans


@dataclass(frozen=True)
class Wrapping:
    """The ids around each document, and how they are stored. An empty dtype means JSONL."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    dtype: str
    # The id to count as unknown.
    unknown: int | None
    # The last of `after`, if a document must end with exactly one.
    separator: int | None = None

    @property
    def added(self) -> int:
        return len(self.before) + len(self.after)

    def around(self, documents: Ragged) -> Ragged:
        return join([*self.before, documents, *self.after], documents.values.dtype) if self.added else documents


def store_documents(sink: Sink, documents: Documents, tokens: Ragged, vocab_size: int) -> CountFacts:
    """A document without tokens is stored too, but counts as dropped."""
    hashes, filled = documents.texts.hashes(), tokens.lengths > 0
    sink.ragged("tokens", Ragged(tokens.values.astype(dtype_for(vocab_size), copy=False), tokens.offsets))
    sink.array("hashes", hashes)
    sink.array("rows", documents.rows.astype(np.uint32))
    write_keys(sink, "document", documents.texts.take(filled).fingerprints(), documents.rows[filled])
    dropped: dict[str, list[int]] = {}
    for row, reason in [*documents.broken, *((row, "empty") for row in documents.rows[~filled].tolist())]:
        dropped.setdefault(reason, []).append(row)
    for reason, rows in dropped.items():
        sink.array(f"dropped_{reason}", np.sort(rows))
    return {
        "read": len(tokens) + len(documents.broken),
        "kept": int(np.count_nonzero(filled)),
        "dropped": {reason: len(rows) for reason, rows in dropped.items()},
    }


def store_tokenized(
    sink: Sink, documents: Documents, encoded: Encoded, vocab_size: int, broken: Sequence[tuple[int, str]]
) -> TokenFacts:
    """`broken` has the row and the reason of each record that could not be read."""
    return {
        **store_documents(sink, documents, encoded.ids, vocab_size),
        **engine_facts(encoded),
        "first_broken": [row for row, _ in broken[:1]],
        "spells_special": tallied(documents.rows, encoded.spells_special),
        "density": density(documents.texts, encoded.ids),
    }


def store_sentences(sink: Sink, sentences: Encoded, edges: Array) -> Encoded:
    """Returns the documents, of which number `i` is the sentences from `edges[i]` up to `edges[i + 1]`."""
    sink.array("sentence_offsets", sentences.ids.offsets)
    sink.array("sentence_edges", edges)
    ids = Ragged(sentences.ids.values, sentences.ids.offsets[edges])
    return replace(sentences, ids=ids, spells_special=np.diff(offsets_of(sentences.spells_special)[edges]) > 0)


def rows_with_tokens(shard: Tokens) -> Array:
    rows: Array = shard["rows"][np.diff(shard["tokens_offsets"]) > 0]
    return rows


def documents_of_set(
    shard: Tokens, repeats: Receipt | None, valid_fraction: float, valid: bool, separator: int | None
) -> tuple[Array, Ragged]:
    """The rows and tokens of a shard's documents that go to validation if `valid`, and else to training.

    `repeats` has the sorted rows that the filters drop, as `dropped_<reason>`. A document whose text ends in the
    `separator` loses it here, since one is appended to each.
    """
    tokens, rows = shard.ragged("tokens"), shard["rows"]
    held_out = shard["hashes"] < np.uint64(min(int(valid_fraction * 2**64), 2**64 - 1))
    chosen = (tokens.lengths > 0) & (held_out == valid)
    if repeats:
        for name in repeats.blobs:
            if name.startswith("dropped_"):
                chosen &= ~is_among(rows, repeats[name])
    starts, lengths = tokens.offsets[:-1][chosen], tokens.lengths[chosen]
    return rows[chosen], spans(tokens.values, starts, lengths - (tokens.values[starts + lengths - 1] == separator))


def check_documents(rows: Array, documents: Ragged, wrapping: Wrapping) -> CheckFacts:
    unknown = occurrences(documents.values, documents.offsets[:-1], documents.lengths, wrapping.unknown)
    return {
        "unknown": tallied(rows, unknown),
        "lengths": Bins.of(np.log2(documents.lengths + wrapping.added)).stored(),
    }
