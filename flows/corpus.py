"""Documents → tokenize → filter → mix → shuffle → pack → binarize, for a language model's trainer."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("corpus")

from shardmill.corpus.layout import corpus_files
from shardmill.corpus.plan import CorpusPlan, plan_corpus
from shardmill.corpus.summary import CorpusResults, describe_corpus
from shardmill.datasets.arranged import Arranged
from shardmill.datasets.counts import check_any_kept
from shardmill.datasets.mixing import MixingRule
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.flow.outcome import Outcome
from shardmill.runtime.flow.pipeline import pipeline
from shardmill.runtime.stages.run import Run
from shardmill.tasks.corpus import binarize_sets, index_corpus, select_sets, tokenize_shards
from shardmill.tasks.corpus_filters import drop_documents, filter_texts
from shardmill.tasks.dropped import list_drops
from shardmill.tasks.indexed import dictionary
from shardmill.tasks.items import pack_and_binarize
from shardmill.tasks.mixing import mix, shuffle
from shardmill.tasks.repeats import find_repeats


@pipeline(CorpusOptions, plan_corpus)
def corpus(run: Run, options: CorpusOptions, plan: CorpusPlan) -> Outcome:
    texts = filter_texts(run, options, plan)
    tokens = tokenize_shards(run, plan, texts, options.engine)
    check_any_kept(tokens)
    spans = plan.spans(run.lines())

    repeats = find_repeats(run, tokens, "document")
    filtered = drop_documents(run, options, plan, texts, tokens, repeats)
    listings = list_drops(run, plan.filters.reasons, filtered, spans) if filtered else {}

    if plan.item_format is None:
        # Nothing is mixed, shuffled or packed, so each shard becomes one part of the output.
        parts = binarize_sets(run, plan, tokens, filtered, options.valid_fraction)
        results = CorpusResults(spans, tokens, repeats, filtered, parts)
    else:
        sets = select_sets(run, plan, tokens, filtered, options.valid_fraction)
        mixture = mix(run, sets.training, MixingRule.of(options))
        training = shuffle(run, mixture.draws, mixture) if options.shuffle else mixture.draws
        packed = pack_and_binarize(run, {plan.sets[0]: training, **sets.held_out}, plan.item_format)
        arranged = Arranged(mixture, packed, plan.item_format.packing)
        results = CorpusResults(spans, tokens, repeats, filtered, parts=sets.selections, arranged=arranged)

    indexes = index_corpus(run, results.written, options.format)
    dict_txt = run.one(dictionary(plan.tokenizer)) if plan.has_dictionary else None
    return describe_corpus(plan, corpus_files(results.written, indexes, dict_txt, listings), results)
