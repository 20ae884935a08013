"""Parallel text → tokenize → pair → truncate → mix → shuffle → binarize → fairseq .bin/.idx."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("tlm")

from dataclasses import replace
from typing import cast

from shardmill.formats.tokens.infoxlm import TRAINING_STEM
from shardmill.options.tlm import TlmOptions
from shardmill.runtime.outcome import Outcome
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Run
from shardmill.steps.drops import check_any_kept, listing_files, reasons_in, total_counts
from shardmill.steps.findings import Found
from shardmill.tasks.arrange import mix, shuffle
from shardmill.tasks.dropped import list_drops
from shardmill.tasks.repeats import find_repeats
from shardmill.tasks.slips import slips_in
from shardmill.tasks.tlm import dedup_shards, pair_shards, quote_pairs, tokenize_sides, truncate_pairs
from shardmill.tasks.tlm_filter import filter_pairs
from shardmill.tasks.write import write
from shardmill.tlm.facts import Cuts, Pairs
from shardmill.tlm.plan import TlmPlan, plan_tlm
from shardmill.tlm.selection import as_items, in_directions
from shardmill.tlm.summary import TlmResults, describe_tlm
from shardmill.tokenization import check_special_text


@pipeline(TlmOptions, plan_tlm)
def tlm(run: Run, options: TlmOptions, plan: TlmPlan) -> Outcome:
    edits = filter_pairs(run, plan)
    sides = tokenize_sides(run, plan, edits, options.engine)

    pairs = pair_shards(run, plan, sides, edits)
    check_any_kept(pairs)
    lines_by_side = plan.lines_by_side(run.lines())
    special = Found.in_shards((shard.facts["spells_special"] for shard in pairs), lines_by_side[0])
    check_special_text(options, special, total_counts(pairs).read)
    slips = slips_in(run, sides, plan.source_shards.values())
    repeats = find_repeats(run, pairs, "pair")
    kept: list[Pairs] = dedup_shards(run, pairs, repeats) if options.dedup else list(pairs)
    listings = list_drops(run, reasons_in(kept, plan.filters), kept, *lines_by_side)

    sources = truncate_pairs(run, plan, sides, kept)
    mixture = mix(run, sources, plan.mixing)
    ordered = shuffle(run, in_directions(mixture.passes, plan.pair_form), mixture)
    written = write(run, {TRAINING_STEM: as_items(ordered, plan.pair_form)}, plan.format, plan.tokenizer)

    cuts = [cast(Cuts, each.measured) for chunks in sources.values() for each in chunks]
    results = TlmResults(plan.spans(run.lines()), sides, kept, cuts, repeats, slips, special, mixture, written)
    outcome = describe_tlm(options, plan, listing_files(listings), results)
    return replace(outcome, excerpts=quote_pairs(run, plan, kept))
