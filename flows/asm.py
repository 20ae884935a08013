"""Assembly → train a tokenizer → tokenize → dictionaries → binarize, for fairseq-train."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("asm")

from shardmill.asm.plan import AsmPlan, plan_asm
from shardmill.asm.summary import AsmResults, summarize
from shardmill.options.asm import AsmOptions
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Outcome, Run
from shardmill.tasks.asm import (
    binarize_sides,
    build_dictionaries,
    check_pairs,
    find_leaks,
    index_sides,
    tokenize_sides,
    train_tokenizer,
)


@pipeline(AsmOptions, plan_asm)
def asm(run: Run, options: AsmOptions, plan: AsmPlan) -> Outcome:
    tokenizer = train_tokenizer(run, options, plan)
    tokens = tokenize_sides(run, options, plan, tokenizer)
    dictionaries = build_dictionaries(run, plan, tokens)
    parts = {} if options.dict_only else binarize_sides(run, tokens, dictionaries)
    leaks = find_leaks(run, tokens, options.source_lang)
    pairs = check_pairs(run, options, tokens)
    indexes = index_sides(run, parts)
    results = AsmResults(plan.spans(run.lines()), tokenizer, tokens, dictionaries, leaks, pairs, parts, indexes)
    return summarize(options, plan, results)
