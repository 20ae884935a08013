"""Parallel text → tokenize → pair → truncate → binarize → fairseq .bin/.idx."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("tlm")

from shardmill.options.tlm import TlmOptions
from shardmill.report.summary import Counts
from shardmill.runtime.flow.pipeline import pipeline
from shardmill.runtime.stages.run import Outcome, Run
from shardmill.tasks.dropped import listings
from shardmill.tasks.indexed import dictionary, indexed_files
from shardmill.tasks.repeats import Repeats
from shardmill.tasks.tlm.plan import TlmPlan, plan_tlm
from shardmill.tasks.tlm.slips import slips_in
from shardmill.tasks.tlm.stages import binarize, dedup, exclude, pair, tokenize, truncate
from shardmill.tasks.tlm.summary import TlmResults, describe_tlm


@pipeline(TlmOptions, plan_tlm)
def tlm(run: Run, options: TlmOptions, plan: TlmPlan) -> Outcome:
    tokens = run.each(tokenize(shard, column, plan.tokenizer, options.engine) for shard, column in plan.sides)
    sides = list(zip(tokens[::2], tokens[1::2], strict=True))
    spans = plan.spans(run.lines())
    excluded = run.each(exclude(shard) for shard in plan.excluded)
    pairs = run.each(pair(both, plan.rules, excluded) for both in sides)
    Counts.total(shard.facts for shard in pairs).check()

    files = listings(run, plan.filters, pairs, spans)
    slips, repeats = slips_in(run, sides), Repeats.within(run, pairs, "pair")
    if options.dedup:
        pairs = run.each(dedup(shard, repeats.found, number) for number, shard in enumerate(pairs))
        files |= listings(run, ["duplicate"], pairs, spans)

    cuts = run.each(truncate(shard, options.max_pos, options.max_length) for shard in pairs)
    parts = run.each(
        binarize(*shard, plan.rules.layout, reverse)
        for reverse in ((False, True) if options.directions == "both" else (False,))
        for shard in zip(sides, pairs, cuts, strict=True)
    )
    files |= indexed_files(run, {"train.0": parts}, "fairseq")
    if plan.has_dictionary:
        files["dict.txt"] = [run.one(dictionary(plan.tokenizer)).blobs["txt"]]
    return describe_tlm(options, plan, files, TlmResults(spans, sides, pairs, cuts, repeats, slips, parts))
