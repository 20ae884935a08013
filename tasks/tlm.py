"""The stages of the tlm flow."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from shardmill.arrange.records import SizedChunk, store_sizes
from shardmill.arrange.repeats import RepeatFacts, Repeats, repeated_rows, without_repeats
from shardmill.datasets.edits import Edits
from shardmill.options.common import Engine
from shardmill.ragged import is_among
from shardmill.readers.text.base import TextShard
from shardmill.report.summary import CountFacts
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.drops import excerpt, reasons_in
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.shards import Shard, first_rows
from shardmill.tasks.dropped import Excerpts, quote_drops
from shardmill.tasks.tokenizing import tokenize
from shardmill.tlm import pairing
from shardmill.tlm.facts import CutFacts, PairFacts, Pairs, Sides
from shardmill.tlm.inputs import evaluation_sentences
from shardmill.tlm.pairs import PairRules, ShardPairs, count_oddities, store_without
from shardmill.tlm.plan import TlmPlan
from shardmill.tlm.selection import PairForm, SelectedPairs


def tokenize_sides(run: Run, plan: TlmPlan, edits: Sequence[Receipt], engine: Engine) -> list[Sides]:
    """In: every shard. Out: the tokens of its source and of its target."""
    # A shard in which --filter replaced nothing is not given its edits, so its cached tokens suit any filter.
    sides = [
        side.rewritten(Edits(edit, number, drops=False)) if edit and edit.blobs["replaced"].rows else side
        for shard, edit in zip_longest(plan.shards, edits)
        for number, side in enumerate(shard.sides())
    ]
    tokens = run.each(tokenize(side, plan.tokenizer, engine) for side in sides)
    return list(zip(tokens[::2], tokens[1::2], strict=True))


def pair_shards(run: Run, plan: TlmPlan, sides: Sequence[Sides], edits: Sequence[Receipt]) -> list[Receipt[PairFacts]]:
    """In: both sides of every shard, and any edits by --filter. Out: the pairs that pass the filters."""
    excluded = run.each(exclude(shard) for shard in plan.excluded)
    if not edits:
        return run.each(pair(both, plan.rules, excluded) for both in sides)
    return run.each(pair(both, plan.rules, excluded, edit) for both, edit in zip(sides, edits, strict=True))


@stage(version=3, batch=8)
def exclude(sink: Sink, shard: Shard) -> NoFacts:
    """In: a shard of an evaluation set. Out: the sorted hashes of its sentences."""
    sink.array("hashes", np.sort(evaluation_sentences(shard).fingerprints()[:, 0]))
    return {}


@stage(version=5, batch=16)
def pair(
    sink: Sink, sides: Sides, rules: PairRules, excluded: Sequence[Receipt], edits: Receipt | None = None
) -> PairFacts:
    """In: both tokenized sides of a shard. Out: the pairs that pass the filters, as spans of those tokens."""
    pairs = ShardPairs(sides, rules)
    kept, dropped = pairs.filtered(excluded, edits)
    pairs.store(sink, kept)
    for reason, rows in dropped.items():
        sink.array(f"dropped_{reason}", rows)
    special = np.union1d(*(side["spells_special"] for side in sides))
    special = special[is_among(special, kept)]
    return {
        "spells_special": {"count": len(special), "first": special[:1].tolist()},
        "read": pairs.record_count,
        "kept": len(kept),
        "dropped": {reason: len(rows) for reason, rows in dropped.items()},
    }


def dedup_shards(run: Run, pairs: Sequence[Pairs], repeats: Repeats) -> list[Pairs]:
    """In: every shard's pairs, and the duplicates among them. Out: the pairs without those duplicates."""
    return run.each(dedup(shard, repeats.parts_for(number), number) for number, shard in enumerate(pairs))


@stage(version=3, batch=16)
def dedup(sink: Sink, pairs: Pairs, repeats: Sequence[Receipt[RepeatFacts]], number: int) -> CountFacts:
    """In: the pairs of shard `number`, and the duplicates found in all shards. Out: this shard's other pairs."""
    rows = repeated_rows(repeats, number)
    store_without(sink, pairs, rows)
    return without_repeats(sink, pairs, rows)


def truncate_pairs(
    run: Run, plan: TlmPlan, sides: Sequence[Sides], pairs: Sequence[Pairs]
) -> dict[str, list[SizedChunk]]:
    """In: every shard's tokens and final pairs. Out: the truncated pairs of each source, ready to be mixed."""
    cuts = run.each(truncate(shard, plan.pair_form) for shard in pairs)
    shards = zip(sides, pairs, cuts, first_rows(plan.lines_by_side(run.lines())[0]), strict=True)
    chunks = [
        SizedChunk(SelectedPairs(both, of_shard, cut, plan.pair_form, first), cut)
        for both, of_shard, cut, first in shards
    ]
    return {name: [chunks[number] for number in numbers] for name, numbers in plan.source_shards.items()}


@stage(version=4, batch=64)
def truncate(sink: Sink, pairs: Pairs, form: PairForm) -> CutFacts:
    """In: a shard's final pairs. Out: the length of each side after truncation, and the counts for the checks."""
    lengths = pairing.truncate(pairs["lengths"], form.max_pos, form.max_length)
    sink.array("lengths", lengths)
    return {**store_sizes(sink, form.sizes(lengths)), **count_oddities(pairs, lengths, form.max_pos)}


def quote_pairs(run: Run, plan: TlmPlan, pairs: Sequence[Pairs]) -> dict[str, list[str]]:
    """In: every shard's final pairs. Out: the first texts that were dropped for each reason."""
    # The user's function may be there to remove private text.
    holders = {} if plan.function else dict.fromkeys(reasons_in(pairs), pairs)
    return quote_drops(run, holders, lambda number, rows: quote(plan.shards[number], rows))


@stage(version=2, batch=4)
def quote(sink: Sink, shard: TextShard, rows: list[int]) -> Excerpts:
    """In: some rows of a shard. Out: the start of their two sides, unless they are broken."""
    sides = [side.read().by_row(rows) for side in shard.sides()]
    return {"texts": [" → ".join(excerpt(side[row]) for side in sides if side.get(row)) for row in rows]}
