"""Parallel text → tokenize → pair → truncate → binarize → fairseq .bin/.idx."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("tlm")

from shardmill.datasets.counts import check_any_kept
from shardmill.options.tlm import TlmOptions
from shardmill.runtime.flow.outcome import Outcome
from shardmill.runtime.flow.pipeline import pipeline
from shardmill.runtime.stages.run import Run
from shardmill.tasks.dropped import list_drops
from shardmill.tasks.indexed import dictionary, index
from shardmill.tasks.repeats import find_repeats
from shardmill.tasks.tlm import binarize, dedup, exclude, pair, slips_in, tokenize, truncate
from shardmill.tlm.pairs import source_and_target
from shardmill.tlm.plan import TlmPlan, plan_tlm
from shardmill.tlm.summary import TlmResults, describe_tlm, tlm_files


@pipeline(TlmOptions, plan_tlm)
def tlm(run: Run, options: TlmOptions, plan: TlmPlan) -> Outcome:
    tokens = run.each(tokenize(shard, column, plan.tokenizer, options.engine) for shard, column in plan.sides)
    sides = source_and_target(tokens)

    excluded = run.each(exclude(shard) for shard in plan.excluded)
    pairs = run.each(pair(both, plan.rules, excluded) for both in sides)
    check_any_kept(pairs)
    slips = slips_in(run, sides)
    repeats = find_repeats(run, pairs, "pair")
    if options.dedup:
        pairs = run.each(dedup(shard, repeats.found, number) for number, shard in enumerate(pairs))
    listings = list_drops(run, plan.listed_reasons, pairs, *plan.lines_by_side(run.lines()))

    cuts = run.each(truncate(shard, options.max_pos, options.max_length) for shard in pairs)

    parts = run.each(
        binarize(*shard, layout=plan.rules.layout, reverse=reverse)
        for reverse in plan.reversals
        for shard in zip(sides, pairs, cuts, strict=True)
    )
    indexed = run.one(index(parts, "fairseq"))
    symbols = run.one(dictionary(plan.tokenizer)) if plan.has_dictionary else None

    results = TlmResults(plan.spans(run.lines()), sides, pairs, cuts, repeats=repeats, slips=slips, parts=parts)
    return describe_tlm(options, plan, tlm_files(parts, indexed, symbols, listings), results)
