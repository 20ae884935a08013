"""The stages that apply steps to text, and that account for the records which the steps drop.

`apply_steps` runs before tokenizing, since the tokenizer needs the rewritten text. It only measures. `drop_records`
then combines the verdicts, so turning a filter on or off never tokenizes again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardmill.arrange.repeats import RECORD, write_keys
from shardmill.corpus.chat.reading import ChatReader, with_chat
from shardmill.errors import InputError
from shardmill.options.common import CommonOptions, Engine
from shardmill.readers.text.base import TextBatch, TextShard, lines_of
from shardmill.report.summary import CountFacts
from shardmill.runtime.run import Run
from shardmill.runtime.stage import once_per_task, stage
from shardmill.steps.base import Compare, Lookup, Measure, RecordError, Rewrite, Step, Tokenized
from shardmill.steps.drops import (
    Kept,
    check_any_kept,
    filters_of,
    first_reasons,
    listing_files,
    reasons_in,
    store_drops,
)
from shardmill.steps.duplicate import Duplicate
from shardmill.steps.findings import Found
from shardmill.steps.results import (
    DuplicateVerdict,
    Edits,
    Places,
    SourceOfPairs,
    Verdict,
    store_result,
    store_texts,
    stored_texts,
)
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.shards import Span, first_rows
from shardmill.tasks.dropped import Explanation, list_drops, list_lines
from shardmill.tasks.repeats import find_clusters, find_repeats
from shardmill.tasks.review import Seen, first_excerpts, review_steps


@dataclass(frozen=True)
class Applied:
    options: CommonOptions
    steps: Sequence[Step]
    # Each gives its records as the rewriting steps have left them.
    shards: list[TextShard]
    # For each step that has run, by its number, the result for every shard.
    results: dict[int, list[Receipt]]
    # For each of those, the shards as it saw them.
    seen: dict[int, list[TextShard]]


def apply_steps(
    run: Run,
    options: CommonOptions,
    shards: Sequence[TextShard],
    steps: Sequence[Step],
    sources: Sequence[SourceOfPairs] = (),
    keeps_empty: bool = False,
) -> Applied:
    """In: the shards. Out: what each step that runs on text has measured or changed in them."""
    results: dict[int, list[Receipt]] = {}
    seen, shards = {}, list(shards)
    numbers = [n for n, step in enumerate(steps) if not step.runs_on_tokens and not isinstance(step, Duplicate)]
    group: list[int] = []
    for number in numbers:
        group.append(number)
        seen[number] = shards
        # The steps up to a rewriting one see the same text, so they share a task, in which a shard is read once.
        if (rewrites := isinstance(steps[number], Rewrite)) or number == numbers[-1]:
            prepared = [_for_each_shard(run, steps[each], options.engine, shards, sources) for each in group]
            units = (
                apply_step(shard, step, index, languages, options.engine, keeps_empty)
                for shard, *of_shard in zip(shards, *prepared, strict=True)
                for step, index, languages in of_shard
            )
            done = run.each(units, per_task=len(group))
            results |= {each: list(done[at :: len(group)]) for at, each in enumerate(group)}
            group = []
        if rewrites:
            edits = [Edits(steps[number].name, result) for result in results[number]]
            shards = list(map(_edited, shards, edits))
    return Applied(options, steps, shards, results, seen)


def _for_each_shard(
    run: Run, step: Step, engine: Engine, shards: Sequence[TextShard], sources: Sequence[SourceOfPairs]
) -> list[tuple[Step, Sequence[Receipt], tuple[str, ...]]]:
    """As `_prepared`, with the shard's languages. What a step learns from a source takes the place of the index."""
    bare, index = _prepared(run, step, engine)
    if isinstance(bare, Measure) and bare.learns:
        samples = run.groups(
            {
                n: [
                    take_sample(shards[at]._replace(only=rows))
                    for at, rows in zip(source.shards, source.sample, strict=True)
                ]
                for n, source in enumerate(sources)
            }
        )
        learned = run.each(learn(sample, bare, engine) for sample in samples.values())
        return [
            (bare, [each], source.languages * step.reads_languages)
            for source, each in zip(sources, learned, strict=True)
            for _ in source.shards
        ]
    if step.reads_languages:
        return [(bare, index, source.languages) for source in sources for _ in source.shards]
    return [(bare, index, ())] * len(shards)


@stage(version=1, batch=4)
def take_sample(sink: Sink, shard: TextShard) -> NoFacts:
    """In: some rows of a shard. Out: the texts of those that have text on each side."""
    store_texts(sink, shard.read().without_empty())
    return {}


@stage(version=1)
def learn(sink: Sink, samples: Sequence[Receipt], step: Measure, engine: Engine) -> NoFacts:
    """In: a sample of one source. Out: what a step has learned from it."""
    for name, column in step.learn(replace(stored_texts(samples), engine=engine)).items():
        sink.array(name, column)
    return {}


def _prepared(run: Run, step: Step, engine: Engine) -> tuple[Step, Sequence[Receipt]]:
    """The step without what its result does not depend on, and any index that it needs."""
    if isinstance(step, Lookup):
        bare = replace(step, within=())
        return bare, run.each(index_texts(shard, bare, engine) for shard in step.within)
    return step.without_thresholds() if isinstance(step, Measure) else step, []


def _edited(shard: TextShard, edits: Edits) -> TextShard:
    # Without the edits, the shard's cached tokens serve whatever the step is.
    if not edits.changes_anything:
        return shard
    return with_chat(shard, edits=edits) if isinstance(shard.reader, ChatReader) else shard.rewritten(edits)


@stage(version=2, batch=8)
def index_texts(sink: Sink, shard: TextShard, step: Lookup, engine: Engine) -> dict[str, list[str]]:
    """In: a shard of an evaluation set. Out: what a step needs in order to look for its texts."""
    batch = replace(shard.read(), engine=engine)
    for name, column in step.index(batch).items():
        sink.array(name, column)
    skipped = "Broken records of an --exclude file were skipped, so overlap with those was not looked for."
    return {"warnings": [skipped] * bool(batch.dropped)}


@stage(version=2)
def apply_step(
    sink: Sink,
    shard: TextShard,
    step: Step,
    index: Sequence[Receipt],
    languages: tuple[str, ...],
    engine: Engine,
    keeps_empty: bool,
) -> dict[str, bool]:
    """In: a shard's text. Out: one step's measures, keys or edits. A step does not see empty records."""
    if isinstance(step, Rewrite) and isinstance(shard.reader, ChatReader):
        shard = with_chat(shard, gives="messages")

    def read() -> TextBatch:
        batch = replace(shard.read(), engine=engine, dropped={})
        return batch if keeps_empty else batch.without_empty()

    learned = {name: each[name] for each in index if isinstance(step, Measure) for name in each.blobs}
    batch = once_per_task(shard, read).given(languages, learned)
    try:
        with step.explaining_errors(
            lambda: f"In the batch that starts at {shard.where(int(batch.rows[0]) if batch else 0)}"
        ):
            store_result(sink, step, batch, index)
    except RecordError as error:
        raise InputError(f"{shard.where(error.row)}: {error}") from None
    return {"is_for_one_run": step.is_for_one_run}


@stage(version=2, batch=16)
def apply_to_tokens(sink: Sink, batch: Tokenized, step: Step, index: Sequence[Receipt]) -> NoFacts:
    """In: a shard's tokenized records. Out: one step's measures of them."""
    store_result(sink, step, batch, index)
    return {}


def drop_records(
    run: Run, applied: Applied, tokenized: Sequence[Tokenized], without: type[Step] | tuple[()] = ()
) -> Kept:
    """In: the steps' results, and the tokenized records. Out: the records that are kept, and lists of the others."""
    records = [each.records for each in tokenized]
    check_any_kept(records)
    lines = lines_of(applied.shards, run.lines())
    seen: list[Seen] = []

    def kept_so_far() -> Sequence[Receipt[CountFacts]]:
        verdicts = [each.verdicts for each in seen]
        return run.each(drop(shard, rest) for shard, *rest in zip(records, *verdicts, strict=True)) if seen else records

    for number, step in enumerate(applied.steps):
        if isinstance(step, without):
            continue
        results: Sequence[Receipt] = applied.results.get(number, [])
        verdicts: list[Verdict | DuplicateVerdict]
        if step.runs_on_tokens:
            prepared = _prepared(run, step, applied.options.engine)
            measured = run.each(apply_to_tokens(each, *prepared) for each in tokenized)
            results = measured
        if isinstance(step, Duplicate):
            repeats = find_repeats(run, kept_so_far(), RECORD)
            verdicts = [DuplicateVerdict(step.name, repeats.parts_for(n), n) for n in range(len(records))]
        elif isinstance(step, Compare):
            clusters = find_clusters(run, results, kept_so_far(), first_rows(lines[0]), applied.options.shard_bytes)
            verdicts = [Verdict(step.name, each) for each in clusters]
        else:
            verdicts = [Verdict(step.name, each, step if isinstance(step, Measure) else None) for each in results]
        seen.append(Seen(step, applied.seen.get(number, applied.shards), results, verdicts))
    kept, review = kept_so_far(), review_steps(run, seen, records, lines[0])
    check_any_kept(kept)

    is_deduplicated = any(step.name in ("duplicate", "near_duplicate", "near_duplicates") for step in applied.steps)
    duplicates = Found() if is_deduplicated else Found.among(find_repeats(run, kept, RECORD), lines[0], lines[0])
    filters = filters_of(applied.steps)
    listings = list_drops(
        run, reasons_in(kept, list(filters)), kept, *lines, explanations=_explanations(run, seen, lines[0])
    )
    excerpts = first_excerpts(run, seen, applied.shards, kept)
    return Kept(kept, lines, duplicates, filters, listing_files(listings), excerpts, review)


def _explanations(run: Run, seen: Sequence[Seen], lines: list[list[Span]]) -> dict[str, list[list[Explanation]]]:
    explanations: dict[str, list[list[Explanation]]] = {}
    for step, _, _, verdicts in seen:
        named = lines_of(step.within, run.lines())[0] if isinstance(step, Lookup) else lines
        places = Places(None if isinstance(step, Measure | Rewrite) else run.one(list_lines(named)))
        for of_shard, verdict in zip(explanations.setdefault(step.name, [[] for _ in lines]), verdicts, strict=True):
            of_shard.append(Explanation(verdict, places))
    return explanations


@stage(version=1, batch=64)
def drop(sink: Sink, records: Receipt[CountFacts], verdicts: Sequence[Verdict | DuplicateVerdict]) -> CountFacts:
    """In: a shard's records, and each step's verdict. Out: the kept ones, and the others by their first reason."""
    rows, hashes = records[f"{RECORD}_rows"], records[f"{RECORD}_hashes"]
    earlier = {reason: records[f"dropped_{reason}"] for reason in records.facts["dropped"]}
    # What a rewriting step left out never reached the tokenizer, but a step before it may have the first claim.
    unread = [(reason, found) for reason, found in earlier.items() if all(reason != each.reason for each in verdicts)]
    failing = [*unread, *((each.reason, each.rows()) for each in verdicts)]
    kept, dropped = first_reasons(np.concatenate([rows, *earlier.values()], dtype=np.int64), failing)
    is_kept = np.isin(rows, kept, kind="table")
    write_keys(sink, RECORD, hashes[is_kept], rows[is_kept])
    return store_drops(sink, len(kept), earlier | dropped)
