"""The stages of the corpus flow."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from shardmill.formats.indexed import dtype_for
from shardmill.formats.token_lines import write_token_lines
from shardmill.options.common import Engine
from shardmill.report.bins import Bins
from shardmill.runtime.stages.stage import stage
from shardmill.storage.cache.receipts import Facts, Receipt, Sink
from shardmill.storage.inputs.shards import Shard
from shardmill.tasks.findings import density, tallied
from shardmill.tasks.indexed import item_facts, write_part
from shardmill.tasks.repeats import is_among, repeated_rows, without_repeats, write_keys
from shardmill.text.documents import Kind, read_documents
from shardmill.text.engines import encode
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.splice import join, occurrences, spans


@dataclass(frozen=True)
class Wrapping:
    """The ids round each document, and how they are stored. An empty dtype means JSONL."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    dtype: str
    # The id to count as unknown.
    unknown: int | None


@stage(version=2)
def tokenize(
    sink: Sink, shard: Shard, kind: Kind, text_key: str, skip: bool, tokenizer: FrozenTokenizer, engine: Engine
) -> Facts:
    documents = read_documents(shard, kind, text_key, skip)
    tokens, warnings = encode(tokenizer, documents.texts, engine)
    sink.array("tokens", tokens.values.astype(dtype_for(tokenizer.vocab_size), copy=False))
    sink.array("tokens_offsets", tokens.offsets)
    sink.array("hashes", hashes := documents.texts.hashes())
    sink.array("rows", documents.rows.astype(np.uint32))
    filled = tokens.lengths > 0
    write_keys(sink, "document", hashes[filled], documents.rows[filled])
    kept = int(np.count_nonzero(filled))
    return {
        "read": len(tokens) + len(documents.broken),
        "kept": kept,
        "dropped": Counter(reason for _, reason in documents.broken) + Counter(empty=len(tokens) - kept),
        "first_broken": [row for row, _ in documents.broken[:1]],
        "warnings": warnings,
        "density": density(documents.texts, tokens),
    }


@stage(version=1, batch=64)
def dedup(sink: Sink, shard: Receipt, repeats: list[Receipt], number: int) -> Facts:
    return without_repeats(sink, shard, repeated_rows(repeats, number))


@stage(version=2, batch=8, publishes=True)
def binarize(
    sink: Sink, shard: Receipt, repeats: Receipt | None, wrapping: Wrapping, valid_fraction: float, valid: bool
) -> Facts:
    tokens, rows = shard.ragged("tokens"), shard["rows"]
    held_out = shard["hashes"] < np.uint64(min(int(valid_fraction * 2**64), 2**64 - 1))
    chosen = (tokens.lengths > 0) & (held_out == valid)
    if repeats:
        chosen &= ~is_among(rows, repeats["dropped_duplicate"])
    sink.array("rows", rows[chosen])
    documents = spans(tokens.values, tokens.offsets[:-1][chosen], tokens.lengths[chosen])
    items = join([*wrapping.before, documents, *wrapping.after], tokens.values.dtype)
    unknown = occurrences(documents.values, documents.offsets[:-1], documents.lengths, wrapping.unknown)
    facts = {"unknown": tallied(rows[chosen], unknown), "lengths": vars(Bins.of(np.log2(items.lengths)))}
    if wrapping.dtype:
        return facts | write_part(sink, items, wrapping.dtype)
    with sink.part_path("jsonl") as path, path.open("wb") as stream:
        write_token_lines(stream, items)
    return facts | item_facts(items)
