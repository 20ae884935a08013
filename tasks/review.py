"""The stages that gather what the report shows of the steps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np

from shardmill.arrange.repeats import RECORD
from shardmill.corpus.chat.reading import ChatReader
from shardmill.errors import InputError
from shardmill.ragged import Array
from shardmill.readers.text.base import TextShard
from shardmill.report.plots import Bins, Histogram, StoredBins
from shardmill.report.review import READ, Example, Review, Threshold
from shardmill.report.summary import CountFacts
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.base import Measure, Rewrite, Rule, Step
from shardmill.steps.drops import EXCERPT_CHARACTERS, excerpt, first_dropped, reasons_in
from shardmill.steps.results import DuplicateVerdict, Verdict
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.lines import split_lines
from shardmill.storage.inputs.shards import Span, where

_EXAMPLES = 2
_EXAMPLE_CHARACTERS = 400
# A plot reaches this many times its threshold. Counts have a logarithmic axis instead.
_REACH = 4


class RuleFacts(TypedDict):
    name: str
    limit: float
    failing: int
    is_log2: bool
    bins: StoredBins
    # For the records within the threshold, and those beyond: the distance, row and value of the nearest.
    nearest: list[list[tuple[float, int, float]]]


class StepFacts(TypedDict):
    reached: int
    bytes_before: int
    bytes_after: int
    sums: dict[str, float]
    rules: list[RuleFacts]


class Seen(NamedTuple):
    """One step's part in a run."""

    step: Step
    # Each has an entry per shard: its text as the step saw it, and what the step made of that.
    shards: Sequence[TextShard]
    results: Sequence[Receipt]
    verdicts: Sequence[Verdict | DuplicateVerdict]


def review_steps(
    run: Run, seen: Sequence[Seen], records: Sequence[Receipt[CountFacts]], lines: list[list[Span]]
) -> Review:
    """In: the steps' verdicts on all records. Out: the review. A step may object to its input here."""
    if not any(each.results for each in seen):
        return Review()
    reviewed = run.each(
        review(shard, [each.verdicts[n] for each in seen], [each.results[n] if each.results else None for each in seen])
        for n, shard in enumerate(records)
    )
    bytes_left, thresholds, wanted = dict[str, int](), [], []
    for number, each in enumerate(seen):
        facts = [shard.facts["steps"][number] for shard in reviewed]
        bytes_left.setdefault(READ, sum(shard["bytes_before"] for shard in facts))
        bytes_left[each.step.name] = sum(shard["bytes_after"] for shard in facts)
        _raise_objection(each.step, facts)
        for name in dict.fromkeys(rule["name"] for shard in facts for rule in shard["rules"]):
            parts = [(n, rule) for n, shard in enumerate(facts) for rule in shard["rules"] if rule["name"] == name]
            nearest = [
                sorted((gap, n, row, value) for n, rule in parts for gap, row, value in rule["nearest"][side])[
                    :_EXAMPLES
                ]
                for side in (0, 1)
            ]
            # A threshold that drops nothing needs no judging.
            nearest = nearest if nearest[1] else [[], []]
            thresholds.append((number, [rule for _, rule in parts], nearest))
            wanted += [(number, n, row) for side in nearest for _, n, row, _ in side]
    texts = _quoted(run, seen, wanted, _EXAMPLE_CHARACTERS)
    return Review(
        bytes_left if bytes_left[READ] else {},
        [
            _threshold(
                seen[number].step,
                parts,
                [
                    [Example(where(lines[n], row), value, texts[number, n, row]) for _, n, row, value in side]
                    for side in nearest
                ],
            )
            for number, parts, nearest in thresholds
        ],
    )


def _raise_objection(step: Step, facts: Sequence[StepFacts]) -> None:
    if isinstance(step, Measure) and (reached := sum(shard["reached"] for shard in facts)):
        sums = Counter[str]()
        for shard in facts:
            sums.update(shard["sums"])
        if objection := step.objection({name: total / reached for name, total in sums.items()}):
            raise InputError(f"--steps: {objection}.")


def _threshold(step: Step, parts: list[RuleFacts], examples: list[list[Example]]) -> Threshold:
    name, limit, is_log2 = parts[0]["name"], parts[0]["limit"], parts[0]["is_log2"]
    measure = name.partition("_")[2].replace("_", " ") or step.name
    bins = Bins.total(part["bins"] for part in parts)
    is_capped = not is_log2 and 0 < _REACH * limit <= bins.edges[-1]
    axis = f"{measure} (capped at {_REACH * limit:g} in this plot)" if is_capped else measure
    plot = Histogram(f"{step.name}: {name}={limit:g}", axis, "records", bins, is_log2, mark=(limit, "threshold"))
    return Threshold(step.name, name, limit, sum(part["failing"] for part in parts), plot, *examples)


@stage(version=1, batch=16)
def review(
    sink: Sink,
    records: Receipt[CountFacts],
    verdicts: Sequence[Verdict | DuplicateVerdict],
    results: Sequence[Receipt | None],
) -> dict[str, list[StepFacts]]:
    """In: a shard's records, and each step's verdict and result. Out: what reaches each step, and how it measures."""
    reasons = {each.reason for each in verdicts}
    left = np.concatenate(
        [
            records[f"{RECORD}_rows"],
            *(records[f"dropped_{each}"] for each in records.facts["dropped"] if each in reasons),
        ]
    )
    sized = [each for each in results if each and "seen" in each.blobs]
    size = 1 + int(max([left.max(initial=0), *(each["seen"].max(initial=0) for each in sized)]))
    is_left, sizes, steps = np.zeros(size, bool), np.zeros(size, np.int64), list[StepFacts]()
    is_left[left] = True
    for first in sized[:1]:
        sizes[first["seen"]] = first["bytes"]
    for verdict, result in zip(verdicts, results, strict=True):
        facts: StepFacts = {
            "reached": int(is_left.sum()),
            "bytes_before": int(sizes[is_left].sum()),
            "bytes_after": 0,
            "sums": {},
            "rules": [],
        }
        if isinstance(verdict, Verdict) and verdict.measure:
            rows = verdict.result["rows"]
            reach = np.isin(rows, np.flatnonzero(is_left))
            marks = {name: column for name, column in verdict.columns().items() if column.dtype == bool}
            facts["sums"] = {name: int(column[reach].sum()) for name, column in marks.items()}
            facts["rules"] = [
                _rule_facts(rule, rule.limit, rows, reach) for rule in verdict.rules() if rule.limit is not None
            ]
        if result and "replaced" in result.blobs:
            sizes[result["replaced"]] = sum(np.diff(result[name]) for name in result.blobs if name.endswith("_offsets"))
        is_left[(dropped := verdict.rows())[dropped < size]] = False
        facts["bytes_after"] = int(sizes[is_left].sum())
        steps.append(facts)
    return {"steps": steps}


def _rule_facts(rule: Rule, limit: float, rows: Array, reach: Array) -> RuleFacts:
    values, failing, rows = rule.values[reach], rule.failing[reach], rows[reach]
    gaps, nearest = np.abs(values.astype(float) - limit), []
    for side in ~failing, failing:
        among = np.flatnonzero(side & np.isfinite(gaps))
        chosen = among[np.argsort(gaps[among], kind="stable")[:_EXAMPLES]]
        nearest.append([(float(gaps[at]), int(rows[at]), float(values[at])) for at in chosen])
    is_log2 = values.dtype.kind in "iu" and limit > _REACH
    cap = _REACH * limit if limit > 0 else np.inf if values.dtype.kind == "f" else 10
    plotted = np.log2(np.maximum(values, 1)) if is_log2 else np.minimum(values, np.array(cap).astype(values.dtype))
    bins = Bins.of(plotted * 1).stored()
    return {
        "name": rule.name,
        "limit": limit,
        "failing": int(failing.sum()),
        "is_log2": is_log2,
        "bins": bins,
        "nearest": nearest,
    }


def first_excerpts(
    run: Run, seen: Sequence[Seen], shards: Sequence[TextShard], kept: Sequence[Receipt]
) -> dict[str, list[str]]:
    """For the report, the start of each reason's first records. `shards` are as the last step has left them."""
    numbers = {each.step.name: number for number, each in enumerate(seen)}
    hiding = {each.step.name for each in seen if isinstance(each.step, Rewrite) and each.step.may_hide_text}
    wanted = {
        reason: [(numbers.get(reason, len(seen)), *place) for place in first_dropped(kept, reason)]
        for reason in reasons_in(kept)
        if reason not in {"empty", *hiding}
    }
    views = [*seen, Seen(Step(), shards, [], [])]
    texts = _quoted(run, views, [place for places in wanted.values() for place in places], EXCERPT_CHARACTERS)
    return {reason: [texts[place] for place in places] for reason, places in wanted.items()}


def _quoted(
    run: Run, seen: Sequence[Seen], wanted: list[tuple[int, int, int]], characters: int
) -> dict[tuple[int, int, int], str]:
    """By step, shard and row, the start of a text as that step saw it, but with private text removed."""
    rewrites = {number: each.step for number, each in enumerate(seen) if isinstance(each.step, Rewrite)}
    hiding = {number: step for number, step in rewrites.items() if step.may_hide_text}
    # Steps that saw the same text share one reading of a shard.
    views: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for number, shard, row in wanted:
        views.setdefault((id(seen[number].shards), shard), []).append((number, row))
    work = []
    for (_, shard), places in views.items():
        first = min(number for number, _ in places)
        later = [step for number, step in hiding.items() if number >= first and seen[first].results]
        rows = tuple(sorted({row for _, row in places}))
        work.append(quote(seen[first].shards[shard]._replace(only=rows), later, not hiding, characters))
    return {
        (number, shard, row): quoted.facts["texts"].get(str(row), "")
        for ((_, shard), places), quoted in zip(views.items(), run.each(work), strict=True)
        for number, row in places
    }


@stage(version=2, batch=16)
def quote(
    sink: Sink, shard: TextShard, later: Sequence[Rewrite], may_show_lines: bool, characters: int
) -> dict[str, dict[str, str]]:
    """In: some rows of a shard. Out: by row, the start of its texts after the `later` steps, or else of its line."""
    found, rows = {}, list(shard.only or ())
    if shard.reader.quotes_lines and may_show_lines and not shard.holds_pairs:
        lines = split_lines(*shard.inputs).texts.take(np.array(rows))
        found = {str(row): excerpt(line, characters) for row, line in zip(rows, lines.as_bytes(), strict=True)}
    if not (isinstance(shard.reader, ChatReader) and found):
        batch = replace(shard.read(), engine="reference")
        for step in later:
            batch = step.rewrite(batch.without_empty())
        for row, *sides in zip(batch.rows.tolist(), *(side.as_bytes() for side in batch.sides), strict=True):
            found[str(row)] = " → ".join(excerpt(side, characters) for side in sides if side)
    return {"texts": found}
