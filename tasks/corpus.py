"""The stages of the corpus flow."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from shardmill.corpus.documents import Kind, read_documents
from shardmill.corpus.facts import CorpusPart, CorpusPartFacts, TokenFacts, Tokens
from shardmill.corpus.items import Wrapping, count_separators, documents_of_set, store_documents, write_items
from shardmill.corpus.plan import CorpusPlan
from shardmill.datasets.density import density
from shardmill.datasets.engine_use import engine_facts
from shardmill.datasets.findings import tallied
from shardmill.datasets.repeats import repeated_rows, without_repeats
from shardmill.options.common import Engine
from shardmill.report.bins import Bins
from shardmill.report.summary import CountFacts
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.stage import stage
from shardmill.storage.cache.receipts import Receipt, Sink
from shardmill.storage.inputs.shards import Shard
from shardmill.text.engines import encode_texts
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.splice import join, occurrences


@stage(version=3)
def tokenize(
    sink: Sink, shard: Shard, kind: Kind, text_key: str, skip: bool, tokenizer: FrozenTokenizer, engine: Engine
) -> TokenFacts:
    """In: a shard of documents. Out: each document's tokens, hash and row. With `skip`, a broken one is dropped."""
    documents = read_documents(shard, kind, text_key, skip)
    encoded = encode_texts(tokenizer, documents.texts, engine)
    return {
        **store_documents(sink, documents, encoded.ids, tokenizer.vocab_size),
        **engine_facts(encoded),
        "first_broken": [row for row, _ in documents.broken[:1]],
        "density": density(documents.texts, encoded.ids),
    }


@stage(version=1, batch=64)
def dedup(sink: Sink, shard: Tokens, repeats: Sequence[Receipt], number: int) -> CountFacts:
    """In: the documents of shard `number` and all repeats. Out: the rows to drop from that shard."""
    return without_repeats(sink, shard, repeated_rows(repeats, number))


def binarize_sets(
    run: Run, plan: CorpusPlan, tokens: list[Tokens], deduplicated: Sequence[Receipt], valid_fraction: float
) -> dict[str, list[CorpusPart]]:
    """In: every shard's tokens. Out: the parts of the training set, and of any validation set."""
    shards = list(zip_longest(tokens, deduplicated))
    return run.groups(
        {
            name: [binarize(*shard, plan.wrapping, valid_fraction, valid=name == "valid") for shard in shards]
            for name in plan.sets
        }
    )


@stage(version=4, batch=8, publishes=True)
def binarize(
    sink: Sink, shard: Tokens, repeats: Receipt | None, wrapping: Wrapping, valid_fraction: float, valid: bool
) -> CorpusPartFacts:
    """In: a shard's tokens. Out: its part of one set, with the special tokens round each document."""
    rows, documents = documents_of_set(shard, repeats, valid_fraction, valid)
    sink.array("rows", rows)
    items = join([*wrapping.before, documents, *wrapping.after], documents.values.dtype)
    unknown = occurrences(documents.values, documents.offsets[:-1], documents.lengths, wrapping.unknown)
    return {
        **write_items(sink, items, wrapping.dtype),
        **count_separators(rows, documents, wrapping),
        "unknown": tallied(rows, unknown),
        "lengths": Bins.of(np.log2(items.lengths)).stored(),
    }
