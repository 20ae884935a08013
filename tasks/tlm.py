"""The stages of the tlm flow."""

from collections.abc import Sequence
from typing import cast

from shardmill.arrange.records import SizedChunk
from shardmill.options.tlm import TlmOptions
from shardmill.readers.text.base import TextShard
from shardmill.report.summary import CountFacts
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.base import Tokenized
from shardmill.steps.drops import Kept
from shardmill.steps.findings import Found
from shardmill.steps.results import Edits
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.shards import first_rows
from shardmill.tasks.tokenizing import tokenize
from shardmill.tlm.items import ItemLayout, PairForm, SelectedPairs
from shardmill.tlm.pairs import CutFacts, Cuts, Pairs, Sides, store_cuts, store_pairs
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
def pair(sink: Sink, sides: Sides, layout: ItemLayout, unknown: int | None) -> CountFacts:
    """In: both tokenized sides of a shard. Out: its sound pairs, as spans of those tokens."""
    return store_pairs(sink, sides, layout, unknown)


def truncate_pairs(run: Run, options: TlmOptions, plan: TlmPlan, pairs: Sequence[Tokenized], kept: Kept) -> list[Cuts]:
    cuts = run.each(
        truncate(each.records, of_shard, plan.pair_form) for each, of_shard in zip(pairs, kept.shards, strict=True)
    )
    special = Found.in_shards((shard.facts["spells_special"] for shard in cuts), kept.lines[0])
    check_special_text(options, special, kept.counts.read)
    return cuts


@stage(version=5, batch=64)
def truncate(sink: Sink, pairs: Pairs, kept: Receipt[CountFacts], form: PairForm) -> CutFacts:
    """In: a shard's pairs, and which are kept. Out: each side's length after truncation, and the checks' counts."""
    return store_cuts(sink, pairs, kept, form)


def by_source(
    plan: TlmPlan, pairs: Sequence[Tokenized], cuts: Sequence[Cuts], kept: Kept
) -> dict[str, list[SizedChunk]]:
    chunks = [
        SizedChunk(SelectedPairs(each.sides, each.records, cut, plan.pair_form, first_row), cut)
        for each, cut, first_row in zip(pairs, cuts, first_rows(kept.lines[0]), strict=True)
    ]
    return {name: chunks[numbers.start : numbers.stop] for name, numbers in plan.source_shards.items()}
