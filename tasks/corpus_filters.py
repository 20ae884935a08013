"""The stages that drop documents from a corpus: by the user's function, as evaluation data, or as duplicates."""

from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np

from shardmill.arrange.repeats import Repeats
from shardmill.corpus.chat.edits import MESSAGES
from shardmill.corpus.chat.reading import read_messages
from shardmill.corpus.facts import Tokens
from shardmill.corpus.filters.drops import store_drops
from shardmill.corpus.filters.evaluation import EvaluationShard
from shardmill.corpus.filters.plan import DUPLICATE, EXCLUDED, NEAR_DUPLICATE, ShardTexts
from shardmill.corpus.filters.words import overlapping, store_runs
from shardmill.corpus.plan import CorpusPlan
from shardmill.corpus.summary import CorpusResults
from shardmill.datasets.edits import DROPPED, FILTERED, EditFacts, store_edits
from shardmill.datasets.user_function import UserFunction
from shardmill.options.common import Engine
from shardmill.options.corpus import CorpusOptions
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


def filter_texts(run: Run, options: CorpusOptions, plan: CorpusPlan) -> list[ShardTexts]:
    """In: the shards. Out: how to read each shard's documents, with any edits by the --filter function applied."""
    skip = options.on_error == "skip"
    texts = [
        ShardTexts(shard, kind, options.key_of(source), skip, chat_template=plan.chat_template)
        for (shard, kind), source in zip(plan.shards, plan.shard_sources, strict=True)
    ]
    if not (function := plan.filters.function):
        return texts
    edits = run.each(call_filter(shard, function) for shard in texts)
    return [shard._replace(edits=of_shard) for shard, of_shard in zip(texts, edits, strict=True)]


@stage(version=3)
def call_filter(sink: Sink, texts: ShardTexts, function: UserFunction) -> EditFacts:
    """In: a shard of documents. Out: those that the function drops or replaces. It is not called on empty ones."""
    form = MESSAGES if texts.chat_template else None
    documents = read_messages(texts.shard, texts.text_key, texts.skip) if form else texts.read()
    filled = documents.texts.lengths > 0
    return store_edits(sink, function, [documents.texts.take(filled)], documents.rows[filled], texts.shard, form)


def drop_documents(
    run: Run, options: CorpusOptions, plan: CorpusPlan, texts: list[ShardTexts], tokens: list[Tokens], repeats: Repeats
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
def word_runs(sink: Sink, evaluation: EvaluationShard, width: int, engine: Engine) -> dict[str, list[str]]:
    """In: a shard of an evaluation set. Out: the hashes of its n-grams of `width` words."""
    texts, broken = evaluation.read()
    store_runs(sink, texts, width, engine)
    skipped = "Broken records of an --exclude file were skipped, so overlap with those was not looked for."
    return {"warnings": [skipped] * bool(broken)}


@stage(version=3)
def find_excluded(sink: Sink, texts: ShardTexts, evaluation: Sequence[Receipt], engine: Engine) -> NoFacts:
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
    run: Run, plan: CorpusPlan, texts: list[ShardTexts], results: CorpusResults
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
    return listings, quote_drops(run, holders, lambda number, rows: quote(texts[number], rows))


@stage(version=1, batch=4)
def quote(sink: Sink, texts: ShardTexts, rows: list[int]) -> Excerpts:
    """In: some rows of a shard. Out: the start of each one's document, or else of its line."""
    found = {}
    # The user's function may be there to remove private text, so nothing is shown that it has not passed.
    if texts.kind in ("jsonl", "text") and not texts.edits:
        found = dict(zip(rows, split_lines(texts.shard).texts.take(np.array(rows)).as_bytes(), strict=True))
    if not texts.chat_template:
        documents = texts.read()
        chosen = np.isin(documents.rows, rows)
        found |= zip(documents.rows[chosen].tolist(), documents.texts.take(chosen).as_bytes(), strict=True)
    return {"texts": [excerpt(found.get(row, b"")) for row in rows]}
