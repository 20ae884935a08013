"""Assembly → train a tokenizer → tokenize → dictionaries → binarize, for fairseq-train."""

if __name__ == "__main__":
    from shardmill.cli.main import main

    main("asm")

from shardmill.options.asm import AsmOptions
from shardmill.runtime.flow.pipeline import pipeline
from shardmill.runtime.stages.run import Outcome, Run
from shardmill.storage.cache.receipts import Receipt
from shardmill.tasks.asm.plan import TOKENIZER_FILE, AsmPlan, plan_asm, stem_of
from shardmill.tasks.asm.stages import binarize, count, dictionary, reuse, tokenize, train, train_on_lines
from shardmill.tasks.asm.summary import AsmResults, describe_asm
from shardmill.tasks.indexed import indexed_files
from shardmill.tasks.repeats import Repeats


@pipeline(AsmOptions, plan_asm)
def asm(run: Run, options: AsmOptions, plan: AsmPlan) -> Outcome:
    source = options.source_lang
    tokenizer = _tokenizer(run, options, plan)
    tokens = run.groups(
        {
            (split, suffix): [
                tokenize(shard, tokenizer if suffix == source else None, options.engine) for shard in shards
            ]
            for (split, suffix), shards in plan.shards.items()
        }
    )
    known = {
        suffix: run.one(dictionary([shard for side in counted for shard in tokens["train", side]], rule))
        for suffix, (rule, counted) in plan.dictionaries.items()
    }
    parts = run.groups(
        {side: [binarize(shard, known[side[1]]) for shard in tokens[side]] for side in tokens if side[1] in known}
    )
    seen = {
        split: Repeats.of(run, tokens["train", source], "line", own, "line")
        for (split, suffix), own in tokens.items()
        if split != "train" and suffix == source
    }

    files = indexed_files(run, {stem_of(options, side): own for side, own in parts.items()}, "fairseq")
    files |= {f"dict.{suffix}.txt": [receipt.blobs["txt"]] for suffix, receipt in known.items()}
    if tokenizer:
        files[TOKENIZER_FILE] = [tokenizer.blobs["json"]]
        files |= {
            ".".join(side): [shard.blobs["text"] for shard in tokens[side]] for side in tokens if side[1] == source
        }
    return describe_asm(options, plan, files, AsmResults(run.lines(), tokens, known, seen, parts))


def _tokenizer(run: Run, options: AsmOptions, plan: AsmPlan) -> Receipt | None:
    if options.tokenizer:
        return run.one(reuse(plan.saved)) if plan.saved else None
    shards = plan.training_shards(options.source_lang)
    if options.engine == "reference":
        return run.one(train_on_lines(shards, options.vocab_size))
    return run.one(train(run.each(count(shard) for shard in shards), options.vocab_size))
