"""Parallel text → tokenize → pair → truncate → binarize → fairseq .bin/.idx."""

if __name__ == "__main__":
    from flows.__main__ import main

    main("tlm")

from shardmill.options.tlm import TlmOptions
from shardmill.report.summary import Counts
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Outcome, Run
from tasks.indexed import dictionary, indexed_files
from tasks.tlm import binarize, pair, tokenize, truncate
from tasks.tlm_plan import TlmPlan, describe_tlm, plan_tlm


@pipeline(TlmOptions, plan_tlm)
def tlm(run: Run, options: TlmOptions, plan: TlmPlan) -> Outcome:
    tokens = run.each(tokenize(shard, column, plan.tokenizer, options.engine) for shard, column in plan.sides)
    sides = list(zip(tokens[::2], tokens[1::2], strict=True))
    pairs = run.each(pair(both, plan.layout) for both in sides)
    counts = Counts.total(shard.facts for shard in pairs)
    counts.check()
    cuts = run.each(truncate(shard, options.max_pos, options.max_length) for shard in pairs)
    parts = run.each(
        binarize(*shard, plan.layout, reverse)
        for reverse in ((False, True) if options.directions == "both" else (False,))
        for shard in zip(sides, pairs, cuts, strict=True)
    )
    files = indexed_files(run, {"train.0": parts}, "fairseq")
    if plan.has_dictionary:
        files["dict.txt"] = [run.one(dictionary(plan.tokenizer)).blobs["txt"]]
    return Outcome(files, counts, *describe_tlm(plan, pairs, cuts, parts, run.lines()))
