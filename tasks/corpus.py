"""The stages of the corpus flow."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from shardmill.corpus.documents import Kind, read_documents
from shardmill.corpus.facts import CorpusPart, CorpusPartFacts, SelectionFacts, TokenFacts, Tokens
from shardmill.corpus.filters.plan import ShardTexts, after_edits
from shardmill.corpus.items import Wrapping, check_documents, documents_of_set, store_documents
from shardmill.corpus.plan import CorpusPlan
from shardmill.corpus.selection import SelectedDocuments, SelectedSets, check_any_selected, with_labels
from shardmill.datasets.density import density
from shardmill.datasets.engine_use import engine_facts
from shardmill.datasets.findings import tallied
from shardmill.datasets.items import MASK, Stock, store_sizes
from shardmill.datasets.parts import first_rows
from shardmill.datasets.repeats import RepeatFacts, repeated_rows, without_repeats
from shardmill.datasets.writing import write_items
from shardmill.options.common import Engine
from shardmill.report.summary import CountFacts
from shardmill.runtime.stages.run import Run
from shardmill.runtime.stages.stage import stage
from shardmill.storage.cache.receipts import Receipt, Sink
from shardmill.storage.inputs.shards import Shard
from shardmill.tasks.chat import tokenize_chat
from shardmill.tasks.empty_documents import binarize_all
from shardmill.tasks.items import in_blocks
from shardmill.text.engines import encode_texts
from shardmill.text.frozen import FrozenTokenizer


def tokenize_shards(run: Run, plan: CorpusPlan, texts: list[ShardTexts], engine: Engine) -> list[Tokens]:
    """In: the shards. Out: the tokens of their documents, or of their conversations."""
    tokenizer = plan.tokenizer
    if template := plan.chat_template:
        chats = run.each(
            tokenize_chat(each.shard, each.text_key, template, each.skip, tokenizer, engine) for each in texts
        )
        return list(chats)
    return run.each(
        tokenize(shard, kind, key, skip, tokenizer, engine, edits) for shard, kind, key, skip, edits, _ in texts
    )


@stage(version=4)
def tokenize(
    sink: Sink,
    shard: Shard,
    kind: Kind,
    text_key: str,
    skip: bool,
    tokenizer: FrozenTokenizer,
    engine: Engine,
    edits: Receipt | None = None,
) -> TokenFacts:
    """In: a shard of documents. Out: each document's tokens, hash and row. With `skip`, a broken one is dropped."""
    as_read = read_documents(shard, kind, text_key, skip)
    documents = after_edits(as_read, edits)
    encoded = encode_texts(tokenizer, documents.texts, engine)
    return {
        **store_documents(sink, documents, encoded.ids, tokenizer.vocab_size),
        **engine_facts(encoded),
        "first_broken": [row for row, _ in as_read.broken[:1]],
        "density": density(documents.texts, encoded.ids),
    }


@stage(version=1, batch=64)
def dedup(sink: Sink, shard: Tokens, repeats: Sequence[Receipt[RepeatFacts]], number: int) -> CountFacts:
    """In: the documents of shard `number` and its repeats. Out: the rows to drop from that shard."""
    return without_repeats(sink, shard, repeated_rows(repeats, number))


def binarize_sets(
    run: Run, plan: CorpusPlan, tokens: list[Tokens], deduplicated: Sequence[Receipt], valid_fraction: float
) -> dict[str, list[CorpusPart]]:
    """In: every shard's tokens. Out: the parts of the training set, and of any validation set."""
    if plan.keeps_empty:
        return run.groups({plan.sets[0]: [binarize_all(shard, plan.wrapping, plan.empty_is_item) for shard in tokens]})
    shards = list(zip_longest(tokens, deduplicated))
    return run.groups(
        {
            name: [binarize(*shard, plan.wrapping, valid_fraction, valid=name != plan.sets[0]) for shard in shards]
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
    facts = write_items(sink, wrapping.around(documents), wrapping.dtype)
    return {**facts, **check_documents(rows, documents, wrapping)}


def select_sets(
    run: Run, plan: CorpusPlan, tokens: list[Tokens], filtered: Sequence[Receipt], valid_fraction: float
) -> SelectedSets:
    """In: every shard's tokens. Out: the training items of each source, and the validation items."""
    shards = list(zip_longest(tokens, filtered))
    selections = run.groups(
        {
            name: [
                select(*shard, plan.wrapping, valid_fraction, valid=name != plan.sets[0], longest=plan.longest_record)
                for shard in shards
            ]
            for name in plan.sets
        }
    )
    check_any_selected(selections[plan.sets[0]], plan.seq_len)
    rows_before = first_rows(plan.spans(run.lines()))
    items = []
    for of_set in selections.values():
        by_source: dict[str, list[Stock]] = {name: [] for name in plan.source_names}
        for source, shard, selection, first_row in zip(plan.shard_sources, tokens, of_set, rows_before, strict=True):
            by_source[source].append(Stock(SelectedDocuments(shard, selection, plan.wrapping, first_row), selection))
        items.append(by_source if plan.block_bos is None else in_blocks(run, by_source, plan.block_bos, plan.seq_len))
    held_out = {
        name: [stock.chunk for stocks in by_source.values() for stock in stocks]
        for name, by_source in zip(plan.sets[1:], items[1:], strict=True)
    }
    return SelectedSets(training=items[0], held_out=held_out, selections=selections)


@stage(version=2, batch=8)
def select(
    sink: Sink,
    shard: Tokens,
    filtered: Receipt | None,
    wrapping: Wrapping,
    valid_fraction: float,
    valid: bool,
    longest: int,
) -> SelectionFacts:
    """In: a shard's tokens. Out: which documents are in one set, and their sizes, cut to `longest` unless that is 0."""
    rows, documents = documents_of_set(shard, filtered, valid_fraction, valid)
    unlabelled = rows[:0]
    if longest and MASK in shard.blobs:
        rows, documents, unlabelled = with_labels(shard, rows, documents, longest - wrapping.added)
    sink.array("rows", rows)
    sizes = documents.lengths + wrapping.added
    cut_sizes = np.minimum(sizes, longest) if longest else sizes
    return {
        "unlabelled": {"count": len(unlabelled), "first": unlabelled[:1].tolist()},
        **store_sizes(sink, cut_sizes),
        **check_documents(rows, documents, wrapping),
        "truncated": tallied(rows, cut_sizes < sizes),
    }
