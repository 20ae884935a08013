"""Documents → steps → tokenize → split → mix → shuffle → pack → write, for a language model's trainer."""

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
from shardmill.tasks.corpus import split, tokenize_shards, with_later_drops
from shardmill.tasks.steps import apply_steps, drop_records
from shardmill.tasks.write import write


@pipeline(CorpusOptions, plan_corpus)
def corpus(run: Run, options: CorpusOptions, plan: CorpusPlan) -> Outcome:
    applied = apply_steps(run, options, plan.shards, plan.steps)
    tokens = tokenize_shards(run, options, plan, applied.shards)
    kept = drop_records(run, applied, [Tokenized(shard) for shard in tokens])
    sets = split(run, options, plan, tokens, kept)
    mixture = mix(run, sets.training, plan.mixing)
    ordered = shuffle(run, mixture.passes, mixture)
    packed = pack({plan.stems[0]: ordered, **sets.validation}, plan.packing, plan.format)
    written = write(run, packed, plan.format, plan.tokenizer, sets.documents)
    return summarize(options, plan, tokens, with_later_drops(run, kept, sets, written), sets, mixture, written)
