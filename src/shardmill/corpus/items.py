"""From a shard's tokenized documents to the items of one set."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from shardmill.corpus.documents import Documents
from shardmill.corpus.facts import SeparatorFacts, Tokens
from shardmill.datasets.findings import tallied
from shardmill.datasets.parts import PartFacts, item_facts, write_part
from shardmill.datasets.repeats import is_among, write_keys
from shardmill.formats.indexed import dtype_for
from shardmill.formats.token_lines import write_token_lines
from shardmill.ragged import Array, Ragged
from shardmill.report.summary import CountFacts
from shardmill.storage.cache.receipts import Receipt, Sink
from shardmill.text.splice import occurrences, spans


@dataclass(frozen=True)
class Wrapping:
    """The ids round each document, and how they are stored. An empty dtype means JSONL."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    dtype: str
    # The id to count as unknown.
    unknown: int | None
    # The ids that a trainer takes for the start or end of a document.
    separators: tuple[int, ...] = ()


def store_documents(sink: Sink, documents: Documents, tokens: Ragged, vocab_size: int) -> CountFacts:
    """A document without tokens is stored too, but counts as dropped."""
    hashes, filled = documents.texts.hashes(), tokens.lengths > 0
    sink.ragged("tokens", Ragged(tokens.values.astype(dtype_for(vocab_size), copy=False), tokens.offsets))
    sink.array("hashes", hashes)
    sink.array("rows", documents.rows.astype(np.uint32))
    write_keys(sink, "document", hashes[filled], documents.rows[filled])
    kept = int(np.count_nonzero(filled))
    dropped = Counter(reason for _, reason in documents.broken) + Counter(empty=len(tokens) - kept)
    return {"read": len(tokens) + len(documents.broken), "kept": kept, "dropped": dropped}


def documents_of_set(
    shard: Tokens, repeats: Receipt | None, valid_fraction: float, valid: bool
) -> tuple[Array, Ragged]:
    """The rows and tokens of a shard's documents that go to validation if `valid`, and else to training."""
    tokens, rows = shard.ragged("tokens"), shard["rows"]
    held_out = shard["hashes"] < np.uint64(min(int(valid_fraction * 2**64), 2**64 - 1))
    chosen = (tokens.lengths > 0) & (held_out == valid)
    if repeats:
        chosen &= ~is_among(rows, repeats["dropped_duplicate"])
    return rows[chosen], spans(tokens.values, tokens.offsets[:-1][chosen], tokens.lengths[chosen])


def count_separators(rows: Array, documents: Ragged, wrapping: Wrapping) -> SeparatorFacts:
    """Where nothing is appended, a text may end in a separator of its own."""
    starts, lengths = documents.offsets[:-1], documents.lengths
    held = np.zeros(len(documents), np.int64)
    for separator in wrapping.separators:
        held += occurrences(documents.values, starts, lengths, separator)
    separate_themselves = np.isin(documents.values[starts + lengths - 1], wrapping.separators) & (not wrapping.after)
    return {
        "stray_separators": tallied(rows, held > separate_themselves),
        "own_separators": int(separate_themselves.sum()),
    }


def write_items(sink: Sink, items: Ragged, dtype: str) -> PartFacts:
    if dtype:
        return write_part(sink, items, dtype)
    with sink.part_path("jsonl") as path, path.open("wb") as stream:
        write_token_lines(stream, items)
    return {**item_facts(items), "dtype": ""}
