"""Parallel text → steps → split → train a tokenizer → tokenize → pair → truncate → mix → shuffle → write."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("tlm")

from shardmill.options.tlm import TlmOptions
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Outcome, Run
from shardmill.tasks.alignment import find_misalignments
from shardmill.tasks.arrange import mix, shuffle
from shardmill.tasks.steps import apply_steps, drop_records
from shardmill.tasks.tlm import by_set, pair_sides, split_pairs, tokenize_sides, truncate_pairs
from shardmill.tasks.translation import train_tokenizer, write_pairs
from shardmill.tlm.plan import TlmPlan, plan_tlm
from shardmill.tlm.summary import summarize


@pipeline(TlmOptions, plan_tlm)
def tlm(run: Run, options: TlmOptions, plan: TlmPlan) -> Outcome:
    applied = apply_steps(
        run, options, plan.shards, plan.steps, list(plan.sources.values()), keeps_empty=options.legacy
    )
    held_out = split_pairs(run, options, applied.shards)
    plan, trained = train_tokenizer(run, options, plan, applied, held_out)
    sides = tokenize_sides(run, options, plan, applied.shards)
    pairs = pair_sides(run, plan, sides)
    kept = drop_records(run, applied, pairs)
    cuts = truncate_pairs(run, options, plan, pairs, kept, held_out)
    misaligned = find_misalignments(run, sides, [source.shards for source in plan.sources.values()])
    training, validation = by_set(plan, pairs, cuts, kept)
    mixture = mix(run, training, plan.mixing)
    ordered = shuffle(run, plan.pair_form.in_directions(mixture.passes), mixture)
    written = write_pairs(run, options, plan, ordered, validation)
    return summarize(options, plan, sides, kept, misaligned, cuts, mixture, written, trained)
