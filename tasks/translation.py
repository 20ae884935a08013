"""The stages that only the translation layout has, and the writing of any layout."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from shardmill.arrange.mixing import salt_of, sampling_keys
from shardmill.arrange.packing import PackedChunk
from shardmill.arrange.records import CountedChunk, SizedChunk
from shardmill.arrange.repeats import are_kept
from shardmill.arrange.written import Written
from shardmill.formats.tokens.infoxlm import TRAINING_STEM
from shardmill.options.tlm import TlmOptions
from shardmill.ragged import is_among
from shardmill.readers.text.base import TextShard
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.pairs.token_ratio import Ratio
from shardmill.steps.results import store_texts, stored_texts
from shardmill.storage.blobs import Files
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.shards import first_rows
from shardmill.tasks.arrange import pack
from shardmill.tasks.steps import Applied, drop_records
from shardmill.tasks.tlm import pair_sides, tokenize_sides
from shardmill.tasks.write import write
from shardmill.tlm.items import SidesApart
from shardmill.tlm.plan import TlmPlan
from shardmill.tlm.translation import (
    MODEL_FILE,
    SETS,
    dictionary_names,
    frozen_vocabulary,
    stems_of,
    train_vocabulary,
    translation_format,
)

# SentencePiece holds its whole sample in memory.
_VOCABULARY_PAIRS = 500_000


def train_tokenizer(
    run: Run, options: TlmOptions, plan: TlmPlan, applied: Applied, held_out: Sequence[Receipt | None]
) -> tuple[TlmPlan, Files]:
    """In: the steps' results. Out: the plan with a vocabulary of the clean training pairs, and that vocabulary's file.

    The pairs are first cleaned with bytes for tokens, so without --max_ratio.
    """
    if not options.train_tokenizer:
        return plan, {}
    pairs = pair_sides(run, plan, tokenize_sides(run, options, plan, applied.shards))
    kept = drop_records(run, applied, pairs, without=Ratio)
    counts = {name: sum(kept.shards[n].facts["kept"] for n in source.shards) for name, source in plan.sources.items()}
    wanted, firsts = replace(plan.mixing, total_tokens=_VOCABULARY_PAIRS).targets(counts), first_rows(kept.lines[0])
    # Repeating a small source would teach nothing, so the large ones give less instead.
    scale = min(1.0, *(counts[name] / max(1, wanted[name]) for name in counts))
    samples = run.each(
        sample_pairs(applied.shards[n], kept.shards[n], held_out[n], firsts[n], scale * wanted[name] / counts[name])
        for name, source in plan.sources.items()
        for n in source.shards
    )
    model = run.one(vocabulary(samples, options.train_tokenizer, may_be_smaller=bool(options.sample)))
    trained = {MODEL_FILE: [model.blobs["model"]]}
    if options.format == "text":
        return plan, trained
    tokenizer = plan.for_workers(frozen_vocabulary(model["model"].tobytes(), options.parses_special_tokens))
    return replace(plan, tokenizer=tokenizer, format=translation_format(options, tokenizer)), trained


@stage(version=1)
def sample_pairs(
    sink: Sink, shard: TextShard, kept: Receipt, held_out: Receipt | None, first_row: int, share: float
) -> NoFacts:
    """In: a shard. Out: about this share of its clean training pairs."""
    batch = shard.read()
    keys = sampling_keys(salt_of(0, ""), first_row, int(batch.rows.max(initial=0)) + 1)[batch.rows]
    chosen = are_kept(kept, batch.rows) & (keys / 2**64 <= share)
    store_texts(sink, batch.take(chosen & ~is_among(batch.rows, held_out["rows"] if held_out else np.zeros(0))))
    return {}


@stage(version=1, publishes=True)
def vocabulary(sink: Sink, samples: Sequence[Receipt], size: int, may_be_smaller: bool) -> NoFacts:
    """In: a sample of pairs. Out: a SentencePiece model of both their sides."""
    sink.part(
        "model",
        train_vocabulary(chain(*(side.as_bytes() for side in stored_texts(samples).sides)), size, may_be_smaller),
    )
    return {}


def write_pairs(
    run: Run,
    options: TlmOptions,
    plan: TlmPlan,
    training: Sequence[CountedChunk],
    validation: Mapping[str, list[SizedChunk]],
) -> Written:
    """In: the training pairs in their final order, and each source's validation pairs. Out: the files."""
    if options.layout != "translation":
        return write(run, {TRAINING_STEM: plan.pair_form.as_items(training)}, plan.format, plan.tokenizer)
    sets = dict(
        zip(
            SETS,
            [training, [each.counted for each in chain(*validation.values())]][: 1 + bool(validation)],
            strict=False,
        )
    )
    units = {
        stem: [PackedChunk(SidesApart(each.chunk, side)) for each in chunks]
        for name, chunks in pack(sets, None, plan.format).items()
        for stem, side in stems_of(options, name).items()
    }
    written = write(run, units, plan.format, plan.tokenizer)
    if joint := written.files.pop(plan.format.vocabulary_file, None):
        # Each name needs bytes of its own, since publishing moves a part.
        written.files.update({name: [replace(joint[0], is_borrowed=True)] for name in dictionary_names(options)})
    return written
