"""The stages of the corpus flow."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from shardmill.arrange.mixing import NO_TRAINING_DOCUMENTS
from shardmill.arrange.records import SizedChunk
from shardmill.arrange.repeats import RepeatFacts, repeated_rows, without_repeats
from shardmill.corpus.facts import SelectionFacts
from shardmill.corpus.items import (
    SelectedDocuments,
    Selection,
    Sets,
    Wrapping,
    select_documents,
    select_sentences,
)
from shardmill.corpus.plan import CorpusPlan
from shardmill.errors import InputError
from shardmill.options.mixture import UNNAMED_SOURCE
from shardmill.report.summary import CountFacts
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.shards import first_rows
from shardmill.tasks.arrange import in_blocks
from shardmill.tokenization import Tokens


@stage(version=1, batch=64)
def dedup(sink: Sink, shard: Tokens, repeats: Sequence[Receipt[RepeatFacts]], number: int) -> CountFacts:
    """In: the documents of shard `number`, and the duplicates found in all shards. Out: this shard's rows to drop."""
    return without_repeats(sink, shard, repeated_rows(repeats, number))


def split(run: Run, plan: CorpusPlan, tokens: list[Tokens], filtered: Sequence[Receipt]) -> Sets:
    """In: every shard's tokens. Out: the training items of each source, and any validation items."""
    training, *validation = plan.stems
    fraction = plan.valid_fraction or (_small_validation_fraction(tokens) if validation else 0.0)
    if plan.keeps_empty:
        work = {training: [select_all(shard, plan.wrapping, plan.appends_eod, plan.is_neox) for shard in tokens]}
    else:
        rules = {stem: Selection(plan.wrapping, fraction, stem != training, plan.longest_record) for stem in plan.stems}
        work = {stem: [select(*shard, rules[stem]) for shard in zip_longest(tokens, filtered)] for stem in rules}
    selected = run.groups(work)
    if not any(each.facts["items"] for each in selected[training]):
        if any(each.facts["unlabelled"]["count"] for each in selected[training]):
            raise InputError(
                f"No conversation has a whole answer within its first {plan.seq_len:,} tokens. Raise --seq_len."
            )
        raise InputError(NO_TRAINING_DOCUMENTS)

    items, firsts = {}, first_rows(plan.spans(run.lines()))
    for stem, of_set in selected.items():
        sources: dict[str, list[SizedChunk]] = {name: [] for name in plan.source_names}
        for source, shard, chosen, first_row in zip(plan.shard_sources, tokens, of_set, firsts, strict=True):
            sources[source].append(SizedChunk(SelectedDocuments(shard, chosen, plan.wrapping, first_row), chosen))
        if plan.keeps_empty:
            # The sources just follow one another.
            sources = {UNNAMED_SOURCE: list(chain(*sources.values()))}
        items[stem] = sources if plan.block_bos is None else in_blocks(run, sources, plan.block_bos, plan.seq_len)
    held_out = {stem: [each.chunk for each in chain(*items[stem].values())] for stem in validation}
    return Sets(items[training], held_out, list(chain(*selected.values())))


def _small_validation_fraction(shards: Sequence[Tokens]) -> float:
    """1%, or as much as should give a small corpus eight documents and 4,096 tokens, but never over a fifth."""
    tokens = sum(shard.blobs["tokens"].rows for shard in shards)
    documents = sum(shard.facts["kept"] for shard in shards)
    return min(0.2, max(0.01, 8 / documents, 4096 / tokens))


@stage(version=5, batch=16)
def select(sink: Sink, shard: Tokens, filtered: Receipt | None, selection: Selection) -> SelectionFacts:
    """In: a shard's tokens. Out: the documents that belong to one set, and the size of each as an item."""
    return select_documents(sink, shard, filtered, selection)


@stage(version=1, batch=16)
def select_all(sink: Sink, shard: Tokens, wrapping: Wrapping, appends_eod: bool, is_neox: bool) -> SelectionFacts:
    """In: a shard's tokens. Out: its sentences as items, and the number of them in each document, even if it is 0."""
    return select_sentences(sink, shard, wrapping, appends_eod, is_neox)
