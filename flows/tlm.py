"""Parallel text → steps → tokenize → pair → truncate → mix → shuffle → write, as fairseq's .bin/.idx."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("tlm")

from shardmill.formats.tokens.infoxlm import TRAINING_STEM
from shardmill.options.tlm import TlmOptions
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Outcome, Run
from shardmill.tasks.alignment import find_misalignments
from shardmill.tasks.arrange import mix, shuffle
from shardmill.tasks.steps import apply_steps, drop_records
from shardmill.tasks.tlm import by_source, pair_sides, tokenize_sides, truncate_pairs
from shardmill.tasks.write import write
from shardmill.tlm.plan import TlmPlan, plan_tlm
from shardmill.tlm.summary import summarize


@pipeline(TlmOptions, plan_tlm)
def tlm(run: Run, options: TlmOptions, plan: TlmPlan) -> Outcome:
    applied = apply_steps(run, options, plan.shards, plan.steps, keeps_empty=options.legacy)
    sides = tokenize_sides(run, options, plan, applied.shards)
    pairs = pair_sides(run, plan, sides)
    kept = drop_records(run, applied, pairs)
    cuts = truncate_pairs(run, options, plan, pairs, kept)
    misaligned = find_misalignments(run, sides, plan.source_shards.values())
    mixture = mix(run, by_source(plan, pairs, cuts, kept), plan.mixing)
    ordered = shuffle(run, plan.pair_form.in_directions(mixture.passes), mixture)
    written = write(run, {TRAINING_STEM: plan.pair_form.as_items(ordered)}, plan.format, plan.tokenizer)
    return summarize(options, plan, sides, kept, misaligned, cuts, mixture, written)
