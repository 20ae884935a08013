"""Documents → tokenize → binarize, for Megatron, GPT-NeoX or fairseq."""

if __name__ == "__main__":
    from flows.__main__ import main

    main("corpus")

from shardmill.options.corpus import CorpusOptions
from shardmill.report.summary import Counts
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Outcome, Run
from tasks.corpus import binarize, tokenize
from tasks.corpus_plan import CorpusPlan, describe_corpus, plan_corpus
from tasks.indexed import dictionary, indexed_files, part_totals


@pipeline(CorpusOptions, plan_corpus)
def corpus(run: Run, options: CorpusOptions, plan: CorpusPlan) -> Outcome:
    skip = options.on_error == "skip"
    tokens = run.each(
        tokenize(shard, kind, options.text_key, skip, plan.tokenizer, options.engine) for shard, kind in plan.shards
    )
    counts = Counts.total(shard.facts for shard in tokens)
    counts.check()
    parts = {
        name: run.each(binarize(shard, plan.wrapping, options.valid_fraction, name == "valid") for shard in tokens)
        for name in plan.sets
    }
    filled = {name: own for name, own in parts.items() if part_totals(own)["items"]}
    if options.format == "jsonl":
        files = {f"{name}.jsonl": [part.blobs["jsonl"] for part in own] for name, own in filled.items()}
    else:
        files = indexed_files(run, filled, options.format)
    if plan.has_dictionary:
        files["dict.txt"] = [run.one(dictionary(plan.tokenizer)).blobs["txt"]]
    return Outcome(files, counts, *describe_corpus(plan, tokens, parts, run.lines()))
