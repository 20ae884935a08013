"""Documents → tokenize → binarize, for Megatron, GPT-NeoX or fairseq."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("corpus")

from shardmill.corpus.plan import CorpusPlan, plan_corpus
from shardmill.corpus.summary import CorpusResults, corpus_files, describe_corpus
from shardmill.datasets.counts import check_any_kept
from shardmill.datasets.parts import sets_with_items
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.flow.outcome import Outcome
from shardmill.runtime.flow.pipeline import pipeline
from shardmill.runtime.stages.run import Run
from shardmill.tasks.corpus import binarize_sets, dedup, tokenize
from shardmill.tasks.dropped import list_drops
from shardmill.tasks.indexed import dictionary, index_sets
from shardmill.tasks.repeats import find_repeats


@pipeline(CorpusOptions, plan_corpus)
def corpus(run: Run, options: CorpusOptions, plan: CorpusPlan) -> Outcome:
    skip = options.on_error == "skip"
    tokens = run.each(
        tokenize(shard, kind, text_key=options.text_key, skip=skip, tokenizer=plan.tokenizer, engine=options.engine)
        for shard, kind in plan.shards
    )
    check_any_kept(tokens)
    spans = plan.spans(run.lines())

    repeats = find_repeats(run, tokens, "document")
    deduplicated = run.each(dedup(shard, repeats.found, number) for number, shard in enumerate(tokens) if options.dedup)
    listings = list_drops(run, ["duplicate"], deduplicated, spans) if options.dedup else {}

    parts = binarize_sets(run, plan, tokens, deduplicated, options.valid_fraction)
    indexes = {} if options.format == "jsonl" else index_sets(run, sets_with_items(parts), options.format)
    symbols = run.one(dictionary(plan.tokenizer)) if plan.has_dictionary else None

    results = CorpusResults(spans=spans, tokens=tokens, repeats=repeats, deduplicated=deduplicated, parts=parts)
    return describe_corpus(plan, corpus_files(parts, indexes, symbols, listings), results)
