"""Documents or pages → steps → tokenize → split → mix → shuffle → pack → write, for a language model."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("corpus")

from shardmill.corpus.plan import CorpusPlan, plan_corpus
from shardmill.corpus.summary import summarize
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.pipeline import pipeline
from shardmill.runtime.run import Outcome, Run
from shardmill.steps.base import Tokenized
from shardmill.tasks.arrange import mix, pack, shuffle
from shardmill.tasks.corpus import extract_documents, format_for, split, tokenize_shards, with_later_drops
from shardmill.tasks.steps import apply_steps, drop_records
from shardmill.tasks.write import write


@pipeline(CorpusOptions, plan_corpus)
def corpus(run: Run, options: CorpusOptions, plan: CorpusPlan) -> Outcome:
    documents = extract_documents(run, options, plan)
    applied = apply_steps(run, options, documents, plan.steps)
    tokens = tokenize_shards(run, options, plan, applied)
    kept = drop_records(run, applied, [Tokenized(shard) for shard in tokens])
    sets = split(run, options, plan, tokens, kept)
    mixture = mix(run, sets.training, plan.mixing)
    ordered = shuffle(run, mixture.passes, mixture)
    packed = pack({plan.stems[0]: ordered, **sets.validation}, plan.packing, plan.format)
    written = write(run, packed, format_for(run, plan, tokens), plan.tokenizer, sets.documents)
    return summarize(options, plan, tokens, with_later_drops(run, kept, sets, written), sets, mixture, written)
