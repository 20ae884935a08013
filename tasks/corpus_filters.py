"""The stages that drop documents from a corpus: by the user's function, as evaluation data, or as duplicates."""

from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np

from shardmill.arrange.repeats import Repeats
from shardmill.corpus.chat.reading import MESSAGES, ChatReader, with_chat
from shardmill.corpus.filters.drops import store_drops
from shardmill.corpus.filters.plan import DUPLICATE, EXCLUDED, NEAR_DUPLICATE
from shardmill.corpus.filters.words import overlapping, store_runs
from shardmill.corpus.plan import CorpusPlan
from shardmill.corpus.summary import CorpusResults
from shardmill.datasets.edits import DROPPED, FILTERED, EditFacts, Edits, store_edits
from shardmill.datasets.user_function import UserFunction
from shardmill.options.common import Engine
from shardmill.options.corpus import CorpusOptions
from shardmill.readers.text.base import TextShard
from shardmill.report.summary import CountFacts
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.drops import Listings, check_any_kept, excerpt, reasons_in
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.lines import split_lines
from shardmill.storage.inputs.shards import first_rows
from shardmill.tasks.corpus import dedup
from shardmill.tasks.dropped import Excerpts, list_drops, quote_drops
from shardmill.tasks.near_duplicates import find_near_duplicates, minhash
from shardmill.tokenization import Tokens


def filter_texts(run: Run, plan: CorpusPlan) -> list[TextShard]:
    """In: the shards. Out: the same, with any edits by the --filter function applied."""
    if not (function := plan.filters.function):
        return plan.shards
    edits = run.each(call_filter(shard, function) for shard in plan.shards)
    return [
        with_chat(shard, edits=of_shard) if plan.chat_template else shard.rewritten(Edits(of_shard))
        for shard, of_shard in zip(plan.shards, edits, strict=True)
    ]


@stage(version=4)
def call_filter(sink: Sink, shard: TextShard, function: UserFunction) -> EditFacts:
    """In: a shard of documents. Out: those that the function drops or replaces. It is not called on empty ones."""
    is_chat = isinstance(shard.reader, ChatReader)
    batch = (with_chat(shard, gives="messages") if is_chat else shard).read()
    return store_edits(sink, function, batch.take(batch.texts.lengths > 0), shard, MESSAGES if is_chat else None)


def drop_documents(
    run: Run, options: CorpusOptions, plan: CorpusPlan, texts: list[TextShard], tokens: list[Tokens], repeats: Repeats
) -> list[Receipt[CountFacts]]:
    """In: every shard. Out: each shard's counts and `dropped_<reason>` rows. The list is empty if no filter is on."""
    if not plan.filters.reasons:
        return []
    evaluation = run.each(word_runs(shard, options.exclude_ngram, options.engine) for shard in plan.filters.evaluation)
    excluded = run.each(find_excluded(shard, evaluation, options.engine) for shard in texts if evaluation)
    near: list[Receipt] = []
    if options.near_dedup:
        signed = run.each(minhash(shard, options.engine) for shard in texts)
        candidates, firsts = list(zip_longest(tokens, excluded)), first_rows(plan.spans(run.lines()))
        near = find_near_duplicates(run, signed, candidates, firsts, options.shard_bytes)
    exact = run.each(
        dedup(shard, repeats.parts_for(number), number) for number, shard in enumerate(tokens) if options.dedup
    )
    dropped = run.each(drop(*shard) for shard in zip_longest(tokens, excluded, exact, near))
    check_any_kept(dropped)
    return list(dropped)


@stage(version=3, batch=8)
def word_runs(sink: Sink, evaluation: TextShard, width: int, engine: Engine) -> dict[str, list[str]]:
    """In: a shard of an evaluation set. Out: the hashes of its n-grams of `width` words."""
    batch = evaluation.read()
    store_runs(sink, batch.texts, width, engine)
    skipped = "Broken records of an --exclude file were skipped, so overlap with those was not looked for."
    return {"warnings": [skipped] * bool(batch.dropped)}


@stage(version=3)
def find_excluded(sink: Sink, texts: TextShard, evaluation: Sequence[Receipt], engine: Engine) -> NoFacts:
    """In: a shard of documents, and the evaluation sets' n-grams. Out: the `rows` that contain one of them."""
    documents = texts.read()
    sink.array("rows", documents.rows[overlapping(documents.texts, evaluation, engine)])
    return {}


@stage(version=2, batch=64)
def drop(
    sink: Sink,
    shard: Tokens,
    excluded: Receipt | None,
    exact: Receipt | None,
    near: Receipt | None,
) -> CountFacts:
    """In: what each filter has found in a shard. Out: the rows to drop, each under the first reason found."""
    # Like every filter, --filter has a listing even if it drops nothing.
    sink.array(DROPPED, shard[DROPPED] if DROPPED in shard.blobs else np.zeros(0, np.int64))
    found = {
        EXCLUDED: excluded["rows"] if excluded else None,
        DUPLICATE: exact["dropped_duplicate"] if exact else None,
        NEAR_DUPLICATE: near["rows"] if near else None,
    }
    return store_drops(sink, shard, found)


def list_all_drops(
    run: Run, plan: CorpusPlan, texts: list[TextShard], results: CorpusResults
) -> tuple[Listings, dict[str, list[str]]]:
    """In: the results of each step that can drop a document. Out: a listing per reason, and its first texts."""
    spans, not_here = results.spans, {FILTERED, *["empty"] * plan.empty_is_item}
    unread = [reason for reason in reasons_in(results.tokens) if reason not in not_here]
    listings = {**list_drops(run, unread, results.tokens, spans)}
    if results.deduplicated:
        listings |= list_drops(run, plan.filters.reasons, results.deduplicated, spans)
    selected, parts = results.sets.selected, results.written.every_part
    listings |= list_drops(run, reasons_in(selected), selected, spans * len(plan.stems))
    # Packing knows the rows of the whole input, and not those of a shard.
    listings |= list_drops(run, reasons_in(parts), parts, [list(chain(*spans))] * len(parts))
    holders: dict[str, Sequence[Receipt]] = dict.fromkeys(unread, results.tokens)
    holders |= {reason: results.deduplicated for reason in plan.filters.reasons if reason != FILTERED}
    return listings, quote_drops(
        run, holders, lambda number, rows: quote(texts[number], rows, not plan.filters.function)
    )


@stage(version=2, batch=4)
def quote(sink: Sink, shard: TextShard, rows: list[int], may_show_lines: bool) -> Excerpts:
    """In: some rows of a shard. Out: the start of each one's document, or else of its line."""
    found = {}
    # The user's function may be there to remove private text, so nothing is shown that it has not passed.
    if shard.reader.quotes_lines and may_show_lines:
        found = dict(zip(rows, split_lines(*shard.inputs).texts.take(np.array(rows)).as_bytes(), strict=True))
    if not isinstance(shard.reader, ChatReader):
        found |= shard.read().by_row(rows)
    return {"texts": [excerpt(found.get(row, b"")) for row in rows]}
