"""The stages of the tlm flow."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from shardmill.arrange.records import SizedChunk, store_sizes
from shardmill.arrange.repeats import RECORD, are_kept, write_keys
from shardmill.options.tlm import TlmOptions
from shardmill.ragged import is_among, occurrences
from shardmill.readers.text.base import TextShard
from shardmill.report.plots import Bins
from shardmill.report.summary import CountFacts
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.base import Tokenized
from shardmill.steps.drops import Kept, first_reasons, store_drops
from shardmill.steps.findings import Found, tallied
from shardmill.steps.pairs.checks import EXTREME_RATIO, as_uint16, exceeds_ratio, pair_hashes
from shardmill.steps.pairs.near_duplicates import letter_hashes
from shardmill.steps.results import Edits
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.shards import first_rows
from shardmill.tasks.tokenizing import tokenize
from shardmill.tlm.items import CutFacts, Cuts, ItemLayout, PairForm, Pairs, SelectedPairs, Sides
from shardmill.tlm.plan import TlmPlan
from shardmill.tokenization import check_special_text, unknown_id


def tokenize_sides(run: Run, options: TlmOptions, plan: TlmPlan, shards: Sequence[TextShard]) -> list[Sides]:
    """In: every shard. Out: the tokens of its source and of its target, which are cached apart."""
    sides = []
    for shard in shards:
        for number, side in enumerate(shard.sides()):
            edits = (cast(Edits, each)._replace(side=number) for each in shard.rewrites)
            sides.append(side.rewritten(*(each for each in edits if each.changes_anything)))
    tokens = run.each(tokenize(side, plan.tokenizer, options.engine) for side in sides)
    return list(zip(tokens[::2], tokens[1::2], strict=True))


def pair_sides(run: Run, plan: TlmPlan, sides: Sequence[Sides]) -> list[Tokenized]:
    pairs = run.each(pair(both, plan.pair_form.layout, unknown_id(plan.tokenizer)) for both in sides)
    return list(map(Tokenized, pairs, sides))


@stage(version=6, batch=16)
def pair(sink: Sink, sides: Sides, layout: ItemLayout, unk_id: int | None) -> CountFacts:
    """In: both tokenized sides of a shard. Out: its sound pairs, as spans of those tokens."""
    tokens = [layout.side(side.ragged("tokens")) for side in sides]
    starts, lengths = layout.side_spans(tokens)
    failing = [(reason, side[f"dropped_{reason}"]) for side in sides for reason in side.facts["dropped"]]
    if not layout.is_legacy:
        failing.append(("empty", np.flatnonzero(np.minimum(*lengths.T) == 0)))
    rows, dropped = first_reasons(np.flatnonzero(sides[0]["is_record"]), failing)

    starts, lengths = starts.take(rows, axis=0), lengths.take(rows, axis=0)
    source, target = (side["hashes"].take(rows, axis=0) for side in sides)
    unknown = sum(occurrences(tokens[side].values, starts[:, side], lengths[:, side], unk_id) for side in (0, 1))
    special = is_among(rows, np.union1d(*(side["spells_special"] for side in sides)))
    sink.array("rows", rows.astype(np.uint32))
    sink.array("starts", starts)
    sink.array("lengths", lengths)
    sink.array("marks", as_uint16(np.column_stack([(source == target).all(axis=1), unknown, special])))
    write_keys(sink, RECORD, pair_hashes(source, target), rows)
    return store_drops(sink, len(rows), dropped)


def split_pairs(run: Run, options: TlmOptions, shards: Sequence[TextShard]) -> list[Receipt | None]:
    """In: every shard. Out: the rows that are held out, or None without --valid_fraction."""
    if not options.valid_fraction:
        return [None] * len(shards)
    held_out = run.each(hold_out(shard, options.valid_fraction) for shard in shards)
    return list(held_out)


@stage(version=1)
def hold_out(sink: Sink, shard: TextShard, fraction: float) -> NoFacts:
    """In: a shard. Out: the `rows` for validation. Near duplicates have one hash, so they never straddle the split."""
    batch = shard.read()
    sink.array("rows", batch.rows[letter_hashes(batch) < np.uint64(min(int(fraction * 2**64), 2**64 - 1))])
    return {}


def truncate_pairs(
    run: Run,
    options: TlmOptions,
    plan: TlmPlan,
    pairs: Sequence[Tokenized],
    kept: Kept,
    held_out: Sequence[Receipt | None],
) -> list[Cuts]:
    """Out: every shard's training pairs, and then any validation pairs of each."""
    cuts = run.each(
        truncate(each.records, of_shard, plan.pair_form, held, is_validation)
        for is_validation in (False, True)[: 1 + bool(options.valid_fraction)]
        for each, of_shard, held in zip(pairs, kept.shards, held_out, strict=True)
    )
    special = Found.in_shards((shard.facts["spells_special"] for shard in cuts[: len(pairs)]), kept.lines[0])
    check_special_text(options, special, kept.counts.read)
    return cuts


@stage(version=5, batch=64)
def truncate(
    sink: Sink, pairs: Pairs, kept: Receipt[CountFacts], form: PairForm, held_out: Receipt | None, is_validation: bool
) -> CutFacts:
    """In: a shard's pairs, and which are kept. Out: each side's length after truncation, and the checks' counts."""
    rows, lengths, marks = pairs["rows"], pairs["lengths"], pairs["marks"]
    # Copies count too, as they do for `corpus`, since the share of such records shows how the input was written.
    is_copy = is_among(rows, kept["dropped_duplicate"]) if "dropped_duplicate" in kept.blobs else False
    is_kept = are_kept(kept, rows) if kept.facts["kept"] < len(rows) else np.ones(len(rows), bool)
    special = tallied(rows, marks[:, 2] * (is_kept | is_copy))
    if held_out:
        is_kept = is_kept & (is_among(rows, held_out["rows"]) == is_validation)
    if not is_kept.all():
        places = np.flatnonzero(is_kept)
        rows, lengths, marks = rows[places], lengths[places], marks[places]
        sink.array("places", places)
    cut = form.truncated(lengths)
    sink.array("lengths", cut)
    identical, unknown, _ = marks.T
    source_lengths, target_lengths = np.minimum(lengths, 2 * form.max_pos - 1).T
    return {
        **store_sizes(sink, form.sizes(cut)),
        "identical": tallied(rows, identical),
        "unknown": tallied(rows, unknown),
        "spells_special": special,
        "truncated": tallied(rows, np.logical_or(*(cut < lengths).T)),
        "ratio": tallied(rows, exceeds_ratio(lengths, EXTREME_RATIO)),
        "uncut_tokens": int(lengths.sum()),
        "source": Bins.of(source_lengths).stored(),
        "target": Bins.of(target_lengths).stored(),
    }


def by_set(
    plan: TlmPlan, pairs: Sequence[Tokenized], cuts: Sequence[Cuts], kept: Kept
) -> tuple[dict[str, list[SizedChunk]], dict[str, list[SizedChunk]]]:
    """Each source's training pairs, and its validation pairs, which are empty without a split."""

    def by_source(of_set: Sequence[Cuts]) -> dict[str, list[SizedChunk]]:
        chunks = [
            SizedChunk(SelectedPairs(each.sides, each.records, cut, plan.pair_form, first_row), cut)
            for each, cut, first_row in zip(pairs, of_set, first_rows(kept.lines[0]), strict=False)
        ]
        return {name: chunks[each.shards.start : each.shards.stop] for name, each in plan.sources.items() if chunks}

    return by_source(cuts[: len(pairs)]), by_source(cuts[len(pairs) :])
