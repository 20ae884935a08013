"""Documents → tokenize → binarize, for Megatron, GPT-NeoX or fairseq."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("corpus")

from itertools import zip_longest

from shardmill.options.corpus import CorpusOptions
from shardmill.report.summary import Counts
from shardmill.runtime.flow.pipeline import pipeline
from shardmill.runtime.stages.run import Outcome, Run
from shardmill.tasks.corpus.plan import CorpusPlan, plan_corpus
from shardmill.tasks.corpus.stages import binarize, dedup, tokenize
from shardmill.tasks.corpus.summary import CorpusResults, describe_corpus
from shardmill.tasks.dropped import listings
from shardmill.tasks.indexed import dictionary, indexed_files, part_totals
from shardmill.tasks.repeats import Repeats


@pipeline(CorpusOptions, plan_corpus)
def corpus(run: Run, options: CorpusOptions, plan: CorpusPlan) -> Outcome:
    skip = options.on_error == "skip"
    tokens = run.each(
        tokenize(shard, kind, options.text_key, skip, plan.tokenizer, options.engine) for shard, kind in plan.shards
    )
    Counts.total(shard.facts for shard in tokens).check()

    lines = run.lines()
    spans = [lines.spans(shard) for shard, _ in plan.shards]
    repeats = Repeats.within(run, tokens, "document")
    deduplicated, files = [], {}
    if options.dedup:
        deduplicated = run.each(dedup(shard, repeats.found, number) for number, shard in enumerate(tokens))
        files = listings(run, ["duplicate"], deduplicated, [[own] for own in spans])

    shards = list(zip_longest(tokens, deduplicated))
    parts = run.groups(
        {
            name: [
                binarize(shard, repeated, plan.wrapping, options.valid_fraction, name == "valid")
                for shard, repeated in shards
            ]
            for name in plan.sets
        }
    )
    filled = {name: own for name, own in parts.items() if part_totals(own)["items"]}
    if options.format == "jsonl":
        files |= {f"{name}.jsonl": [part.blobs["jsonl"] for part in own] for name, own in filled.items()}
    else:
        files |= indexed_files(run, filled, options.format)
    if plan.has_dictionary:
        files["dict.txt"] = [run.one(dictionary(plan.tokenizer)).blobs["txt"]]
    return describe_corpus(plan, files, CorpusResults(spans, tokens, repeats, deduplicated, parts))
