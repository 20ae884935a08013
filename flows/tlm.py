"""Parallel text → tokenize → pair → truncate → mix → shuffle → binarize → fairseq .bin/.idx."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("tlm")

from collections.abc import Sequence
from dataclasses import replace

from shardmill.datasets.arranged import Arranged
from shardmill.datasets.infoxlm import TRAINING_STEM
from shardmill.datasets.parts import PartFacts
from shardmill.datasets.special_text import check_special_text
from shardmill.options.tlm import TlmOptions
from shardmill.runtime.outcome import Outcome
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Run
from shardmill.steps.drops import check_any_kept, reasons_in, total_counts
from shardmill.steps.findings import Found
from shardmill.storage.cache import Receipt
from shardmill.tasks.dropped import list_drops
from shardmill.tasks.indexed import dictionary, index
from shardmill.tasks.mixing import mix, shuffle
from shardmill.tasks.repeats import find_repeats
from shardmill.tasks.slips import slips_in
from shardmill.tasks.tlm import (
    binarize_in_order,
    binarize_shards,
    dedup_shards,
    pair_shards,
    quote_pairs,
    select_pairs,
    tokenize_sides,
    truncate,
)
from shardmill.tasks.tlm_filter import filter_pairs
from shardmill.tlm.facts import Pairs
from shardmill.tlm.pairs import source_and_target
from shardmill.tlm.plan import TlmPlan, plan_tlm
from shardmill.tlm.selection import in_directions
from shardmill.tlm.summary import TlmResults, describe_tlm, tlm_files


@pipeline(TlmOptions, plan_tlm)
def tlm(run: Run, options: TlmOptions, plan: TlmPlan) -> Outcome:
    edits = filter_pairs(run, plan)
    sides = source_and_target(tokenize_sides(run, plan, edits, options.engine))

    pairs = pair_shards(run, plan, sides, edits)
    check_any_kept(pairs)
    lines_by_side = plan.lines_by_side(run.lines())
    special = Found.in_shards((shard.facts["spells_special"] for shard in pairs), lines_by_side[0])
    check_special_text(options, special, total_counts(pairs).read)
    slips = slips_in(run, sides, plan.source_shards.values())
    repeats = find_repeats(run, pairs, "pair")
    kept: list[Pairs] = dedup_shards(run, pairs, repeats) if options.dedup else list(pairs)
    listings = list_drops(run, reasons_in(kept, plan.filters), kept, *lines_by_side)

    cuts = run.each(truncate(shard, options.max_pos, options.max_length) for shard in kept)
    shards = list(zip(sides, kept, cuts, strict=True))

    parts: Sequence[Receipt[PartFacts]]
    if plan.pair_form is None:
        # Nothing is mixed or shuffled, so each shard becomes one part of the output per direction.
        parts, arranged = binarize_shards(run, plan, shards), None
    else:
        mixture = mix(run, select_pairs(run, plan, shards, plan.pair_form), plan.mixing)
        draws = in_directions(mixture.draws, plan.pair_form)
        ordered = shuffle(run, draws, mixture) if options.shuffles else draws
        parts = written = binarize_in_order(run, ordered, plan.pair_form)
        arranged = Arranged(mixture, {TRAINING_STEM: written})

    train_idx = run.one(index(parts, "fairseq"))
    dict_txt = run.one(dictionary(plan.tokenizer)) if plan.has_dictionary else None

    results = TlmResults(
        spans=plan.spans(run.lines()),
        sides=sides,
        pairs=kept,
        cuts=cuts,
        repeats=repeats,
        slips=slips,
        special=special,
        parts=parts,
        arranged=arranged,
    )
    outcome = describe_tlm(options, plan, tlm_files(parts, train_idx, dict_txt, listings), results)
    return replace(outcome, excerpts=quote_pairs(run, plan, kept))
