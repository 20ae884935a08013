"""Documents → tokenize → filter → mix → shuffle → pack → binarize, for a language model's trainer."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("corpus")

from dataclasses import replace

from shardmill.corpus.layout import corpus_files
from shardmill.corpus.nanogpt import default_valid_fraction
from shardmill.corpus.plan import CorpusPlan, plan_corpus
from shardmill.corpus.summary import CorpusResults, describe_corpus, special_text
from shardmill.datasets.arranged import Arranged
from shardmill.datasets.special_text import check_special_text
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.outcome import Outcome
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Run
from shardmill.steps.drops import check_any_kept, total_counts
from shardmill.tasks.corpus import binarize_sets, describe_vocabulary, index_corpus, select_sets, tokenize_shards
from shardmill.tasks.corpus_filters import drop_documents, filter_texts, list_all_drops
from shardmill.tasks.items import pack_and_binarize
from shardmill.tasks.mixing import mix, shuffle
from shardmill.tasks.repeats import find_repeats


@pipeline(CorpusOptions, plan_corpus)
def corpus(run: Run, options: CorpusOptions, plan: CorpusPlan) -> Outcome:
    texts = filter_texts(run, options, plan)
    tokens = tokenize_shards(run, plan, texts, options.engine)
    check_any_kept(tokens)
    spans = plan.spans(run.lines())
    check_special_text(options, special_text(tokens, spans), total_counts(tokens).read)

    repeats = find_repeats(run, tokens, "document")
    filtered = drop_documents(run, options, plan, texts, tokens, repeats)
    valid_fraction = options.valid_fraction or (default_valid_fraction(tokens) if options.format == "nanogpt" else 0.0)

    if plan.item_format is None:
        # Nothing is mixed, shuffled or packed, so each shard becomes one part of the output.
        parts = binarize_sets(run, plan, tokens, filtered, valid_fraction)
        results = CorpusResults(spans, tokens, repeats, filtered, parts)
    else:
        sets = select_sets(run, plan, tokens, filtered, valid_fraction)
        mixture = mix(run, sets.training, plan.mixing)
        training = shuffle(run, mixture.draws, mixture) if options.shuffles else mixture.draws
        packed = pack_and_binarize(run, {plan.sets[0]: training, **sets.held_out}, plan.item_format)
        arranged = Arranged(mixture, packed, plan.item_format.packing)
        results = CorpusResults(spans, tokens, repeats, filtered, parts=sets.selections, arranged=arranged)

    indexes = index_corpus(run, results.written, options.format)
    listings, excerpts = list_all_drops(run, plan, texts, results)
    files = corpus_files(results.written, indexes, describe_vocabulary(run, plan), listings)
    return replace(describe_corpus(options, plan, files, results), excerpts=excerpts)
