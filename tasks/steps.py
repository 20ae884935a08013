"""The stages that apply steps to text, and that account for the records which the steps drop.

`apply_steps` runs before tokenizing, since the tokenizer needs the rewritten text. It only measures. `drop_records`
then combines the verdicts, so turning a filter on or off never tokenizes again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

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
    excerpt,
    filters_of,
    first_dropped,
    first_reasons,
    listing_files,
    reasons_in,
    store_drops,
)
from shardmill.steps.duplicate import Duplicate
from shardmill.steps.findings import Found
from shardmill.steps.results import DuplicateVerdict, Edits, Verdict, store_result
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.lines import split_lines
from shardmill.storage.inputs.shards import first_rows
from shardmill.tasks.dropped import list_drops
from shardmill.tasks.repeats import find_clusters, find_repeats


@dataclass(frozen=True)
class Applied:
    options: CommonOptions
    steps: Sequence[Step]
    # Each gives its records as the rewriting steps have left them.
    shards: list[TextShard]
    # For each step that has run, by its number, the result for every shard.
    results: dict[int, list[Receipt]]


def apply_steps(
    run: Run, options: CommonOptions, shards: Sequence[TextShard], steps: Sequence[Step], keeps_empty: bool = False
) -> Applied:
    """In: the shards. Out: what each step that runs on text has measured or changed in them."""
    results: dict[int, list[Receipt]] = {}
    numbers = [n for n, step in enumerate(steps) if not step.runs_on_tokens and not isinstance(step, Duplicate)]
    group: list[int] = []
    for number in numbers:
        group.append(number)
        # The steps up to a rewriting one see the same text, so they share a task, in which a shard is read once.
        if (rewrites := isinstance(steps[number], Rewrite)) or number == numbers[-1]:
            prepared = [_prepared(run, steps[each], options.engine) for each in group]
            units = (apply_step(shard, *step, options.engine, keeps_empty) for shard in shards for step in prepared)
            done = run.each(units, per_task=len(group))
            results |= {each: list(done[at :: len(group)]) for at, each in enumerate(group)}
            group = []
        if rewrites:
            edits = [Edits(steps[number].name, result) for result in results[number]]
            shards = list(map(_edited, shards, edits))
    return Applied(options, steps, list(shards), results)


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


@stage(version=1, batch=8)
def index_texts(sink: Sink, shard: TextShard, step: Lookup, engine: Engine) -> dict[str, list[str]]:
    """In: a shard of an evaluation set. Out: what a step needs in order to look for its texts."""
    batch = replace(shard.read(), engine=engine)
    for name, column in step.index(batch).items():
        sink.array(name, column)
    skipped = "Broken records of an --exclude file were skipped, so overlap with those was not looked for."
    return {"warnings": [skipped] * bool(batch.dropped)}


@stage(version=1)
def apply_step(
    sink: Sink, shard: TextShard, step: Step, index: Sequence[Receipt], engine: Engine, keeps_empty: bool
) -> dict[str, bool]:
    """In: a shard's text. Out: one step's measures, keys or edits. A step does not see empty records."""
    if isinstance(step, Rewrite) and isinstance(shard.reader, ChatReader):
        shard = with_chat(shard, gives="messages")

    def read() -> TextBatch:
        batch = replace(shard.read(), engine=engine)
        return batch.take(np.all([side.lengths > 0 for side in batch.sides], axis=0) | keeps_empty)

    batch = once_per_task(shard, read)
    try:
        with step.explaining_errors(
            lambda: f"In the batch that starts at {shard.where(int(batch.rows[0]) if batch else 0)}"
        ):
            store_result(sink, step, batch, index)
    except RecordError as error:
        raise InputError(f"{shard.where(error.row)}: {error}") from None
    return {"is_for_one_run": step.is_for_one_run}


@stage(version=1, batch=16)
def apply_to_tokens(sink: Sink, batch: Tokenized, step: Step, index: Sequence[Receipt]) -> NoFacts:
    """In: a shard's tokenized records. Out: one step's measures of them."""
    store_result(sink, step, batch, index)
    return {}


def drop_records(run: Run, applied: Applied, tokenized: Sequence[Tokenized]) -> Kept:
    """In: the steps' results, and the tokenized records. Out: the records that are kept, and lists of the others."""
    records = [each.records for each in tokenized]
    check_any_kept(records)
    lines = lines_of(applied.shards, run.lines())
    verdicts: list[list[Verdict | DuplicateVerdict]] = []

    def kept_so_far() -> Sequence[Receipt[CountFacts]]:
        return (
            run.each(drop(shard, rest) for shard, *rest in zip(records, *verdicts, strict=True))
            if verdicts
            else records
        )

    for number, step in enumerate(applied.steps):
        if isinstance(step, Duplicate):
            repeats = find_repeats(run, kept_so_far(), RECORD)
            verdicts.append([DuplicateVerdict(step.name, repeats.parts_for(n), n) for n in range(len(records))])
            continue
        results: Sequence[Receipt] = applied.results.get(number, [])
        if step.runs_on_tokens:
            prepared = _prepared(run, step, applied.options.engine)
            units = [apply_to_tokens(each, *prepared) for each in tokenized]
            results = list(run.each(units))
        if isinstance(step, Compare):
            results = find_clusters(run, results, kept_so_far(), first_rows(lines[0]), applied.options.shard_bytes)
        verdicts.append([Verdict(step.name, each, step if isinstance(step, Measure) else None) for each in results])
    kept = kept_so_far()
    check_any_kept(kept)

    is_deduplicated = any(step.name in ("duplicate", "near_duplicate") for step in applied.steps)
    duplicates = Found() if is_deduplicated else Found.among(find_repeats(run, kept, RECORD), lines[0], lines[0])
    filters = filters_of(applied.steps)
    listings = list_drops(run, reasons_in(kept, list(filters)), kept, *lines)
    return Kept(kept, lines, duplicates, filters, listing_files(listings), _excerpts(run, applied, kept))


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


def _excerpts(run: Run, applied: Applied, kept: Sequence[Receipt]) -> dict[str, list[str]]:
    """For the report, the start of each reason's first records. A shard is read once for all reasons."""
    rewriting = {step.name for step in applied.steps if isinstance(step, Rewrite)}
    places = {reason: first_dropped(kept, reason) for reason in reasons_in(kept) if reason not in {"empty", *rewriting}}
    rows: dict[int, list[int]] = {}
    for number, row in chain(*places.values()):
        rows.setdefault(number, []).append(row)
    # A rewriting step may be there to remove private text, so nothing is shown that it has not passed.
    quoted = run.each(quote(applied.shards[number], rows[number], not rewriting) for number in rows)
    texts = {
        number: dict(zip(rows[number], each.facts["texts"], strict=True))
        for number, each in zip(rows, quoted, strict=True)
    }
    return {reason: [texts[number][row] for number, row in of_reason] for reason, of_reason in places.items()}


@stage(version=1, batch=4)
def quote(sink: Sink, shard: TextShard, rows: list[int], may_show_lines: bool) -> dict[str, list[str]]:
    """In: some rows of a shard. Out: the start of each one's texts, or else of its line."""
    found = {}
    if shard.reader.quotes_lines and may_show_lines and not shard.holds_pairs:
        lines = split_lines(*shard.inputs).texts.take(np.array(rows))
        found = dict(zip(rows, map(excerpt, lines.as_bytes()), strict=True))
    if not isinstance(shard.reader, ChatReader):
        batch = shard.read()
        batch = batch.take(np.isin(batch.rows, rows))
        for row, *sides in zip(batch.rows.tolist(), *(side.as_bytes() for side in batch.sides), strict=True):
            found[row] = " → ".join(map(excerpt, filter(None, sides)))
    return {"texts": [found.get(row, "") for row in rows]}
