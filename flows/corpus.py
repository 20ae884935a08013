"""Documents → tokenize → filter → mix → shuffle → pack → binarize, for a language model's trainer."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("corpus")

from dataclasses import replace

from shardmill.corpus.plan import CorpusPlan, plan_corpus
from shardmill.corpus.summary import CorpusResults, describe_corpus, special_text
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.outcome import Outcome
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Run
from shardmill.steps.drops import check_any_kept, listing_files, total_counts
from shardmill.tasks.arrange import mix, pack, shuffle
from shardmill.tasks.corpus import split
from shardmill.tasks.corpus_filters import drop_documents, filter_texts, list_all_drops
from shardmill.tasks.repeats import find_repeats
from shardmill.tasks.tokenizing import tokenize
from shardmill.tasks.write import write
from shardmill.tokenization import check_special_text


@pipeline(CorpusOptions, plan_corpus)
def corpus(run: Run, options: CorpusOptions, plan: CorpusPlan) -> Outcome:
    texts = filter_texts(run, plan)
    tokens = run.each(tokenize(shard, plan.tokenizer, options.engine) for shard in texts)
    check_any_kept(tokens)
    spans = plan.spans(run.lines())
    check_special_text(options, special_text(tokens, spans), total_counts(tokens).read)

    repeats = find_repeats(run, tokens, "document")
    filtered = drop_documents(run, options, plan, texts, tokens, repeats)

    sets = split(run, plan, tokens, filtered)
    mixture = mix(run, sets.training, plan.mixing)
    ordered = shuffle(run, mixture.passes, mixture)
    packed = pack(run, {plan.stems[0]: ordered, **sets.validation}, plan.packing, plan.format)
    written = write(run, packed, plan.format, plan.tokenizer, sets.documents)

    results = CorpusResults(spans, tokens, repeats, filtered, sets, mixture, written)
    listings, excerpts = list_all_drops(run, plan, texts, results)
    return replace(describe_corpus(options, plan, listing_files(listings), results), excerpts=excerpts)
