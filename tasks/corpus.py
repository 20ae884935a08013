"""The stages of the corpus flow."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from shardmill.arrange.repeats import RepeatFacts, repeated_rows, without_repeats
from shardmill.corpus.documents import Kind, read_documents
from shardmill.corpus.facts import CorpusPart, CorpusPartFacts, SelectionFacts, TokenFacts, Tokens
from shardmill.corpus.filters.plan import ShardTexts, after_edits
from shardmill.corpus.items import Wrapping, check_documents, documents_of_set, store_sentences, store_tokenized
from shardmill.corpus.layout import DICTIONARY_FILE, INDEX_FLAVOURS
from shardmill.corpus.nanogpt import meta_bytes
from shardmill.corpus.plan import CorpusPlan
from shardmill.corpus.selection import SelectedSets, check_any_selected, stocks_by_source, store_selection
from shardmill.datasets.parts import PartFacts, sets_with_items
from shardmill.datasets.writing import write_items
from shardmill.options.common import Engine
from shardmill.report.summary import CountFacts
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.storage.cache import NoFacts, Receipt, Sink
from shardmill.storage.inputs.shards import Shard
from shardmill.tasks.chat import index_label_sets, tokenize_chat
from shardmill.tasks.empty_documents import binarize_all
from shardmill.tasks.indexed import dictionary, index_sets
from shardmill.tasks.items import in_blocks
from shardmill.text.engines import encode_texts
from shardmill.text.frozen import FrozenTokenizer


def tokenize_shards(run: Run, plan: CorpusPlan, texts: list[ShardTexts], engine: Engine) -> list[Tokens]:
    """In: the shards. Out: the tokens of their documents, or of their conversations."""
    tokenizer = plan.tokenizer
    if template := plan.chat_template:
        chats = run.each(
            tokenize_chat(each.shard, each.text_key, template, each.skip, tokenizer, engine, each.edits)
            for each in texts
        )
        return list(chats)
    return run.each(
        tokenize(shard, kind, key, skip, tokenizer, engine, edits) for shard, kind, key, skip, edits, _ in texts
    )


@stage(version=5)
def tokenize(
    sink: Sink,
    shard: Shard,
    kind: Kind,
    text_key: str,
    skip: bool,
    tokenizer: FrozenTokenizer,
    engine: Engine,
    edits: Receipt | None = None,
) -> TokenFacts:
    """In: a shard of documents. Out: each document's tokens, hash and row. With `skip`, a broken one is dropped."""
    as_read = read_documents(shard, kind, text_key, skip)
    documents = after_edits(as_read, edits)
    if documents.sentences:
        sentences, edges = documents.sentences
        encoded = store_sentences(sink, encode_texts(tokenizer, sentences, engine), edges)
    else:
        encoded = encode_texts(tokenizer, documents.texts, engine)
    return store_tokenized(sink, documents, encoded, tokenizer.vocab_size, broken=as_read.broken)


@stage(version=1, batch=64)
def dedup(sink: Sink, shard: Tokens, repeats: Sequence[Receipt[RepeatFacts]], number: int) -> CountFacts:
    """In: the documents of shard `number`, and the duplicates found in all shards. Out: this shard's rows to drop."""
    return without_repeats(sink, shard, repeated_rows(repeats, number))


def binarize_sets(
    run: Run, plan: CorpusPlan, tokens: list[Tokens], filtered: Sequence[Receipt], valid_fraction: float
) -> dict[str, list[CorpusPart]]:
    """In: every shard's tokens. Out: the parts of the training set, and of any validation set."""
    if plan.keeps_empty:
        parts = [binarize_all(shard, plan.wrapping, plan.appends_eod, plan.is_neox) for shard in tokens]
        return run.groups({plan.sets[0]: parts})
    shards = list(zip_longest(tokens, filtered))
    return run.groups(
        {
            name: [binarize(*shard, plan.wrapping, valid_fraction, valid=name != plan.sets[0]) for shard in shards]
            for name in plan.sets
        }
    )


@stage(version=5, batch=8, publishes=True)
def binarize(
    sink: Sink, shard: Tokens, repeats: Receipt | None, wrapping: Wrapping, valid_fraction: float, valid: bool
) -> CorpusPartFacts:
    """In: a shard's tokens. Out: its part of one set, with the special tokens around each document."""
    rows, documents = documents_of_set(shard, repeats, valid_fraction, valid, wrapping.separator)
    sink.array("rows", rows)
    facts = write_items(sink, wrapping.around(documents), wrapping.dtype)
    return {**facts, **check_documents(rows, documents, wrapping)}


def select_sets(
    run: Run, plan: CorpusPlan, tokens: list[Tokens], filtered: Sequence[Receipt], valid_fraction: float
) -> SelectedSets:
    """In: every shard's tokens. Out: the training items of each source, and the validation items."""
    shards = list(zip_longest(tokens, filtered))
    selections = run.groups(
        {
            name: [
                select(*shard, plan.wrapping, valid_fraction, valid=name != plan.sets[0], longest=plan.longest_record)
                for shard in shards
            ]
            for name in plan.sets
        }
    )
    check_any_selected(selections[plan.sets[0]], plan.seq_len)
    spans = plan.spans(run.lines())
    items = {name: stocks_by_source(plan, tokens, of_set, spans) for name, of_set in selections.items()}
    if plan.block_bos is not None:
        items = {name: in_blocks(run, sources, plan.block_bos, plan.seq_len) for name, sources in items.items()}
    return SelectedSets.of(items, selections)


@stage(version=4, batch=8)
def select(
    sink: Sink,
    shard: Tokens,
    filtered: Receipt | None,
    wrapping: Wrapping,
    valid_fraction: float,
    valid: bool,
    longest: int,
) -> SelectionFacts:
    """In: a shard's tokens. Out: the documents that belong to one set, and the size of each as an item."""
    rows, documents = documents_of_set(shard, filtered, valid_fraction, valid, wrapping.separator)
    return store_selection(sink, shard, rows, documents, wrapping=wrapping, longest=longest)


def index_corpus(run: Run, sets: Mapping[str, Sequence[Receipt[PartFacts]]], format_name: str) -> dict[str, Receipt]:
    """In: the parts of each set. Out: the .idx files of the tokens and of any labels, if the format has such files."""
    written, flavour = sets_with_items(sets), INDEX_FLAVOURS.get(format_name)
    indexes = index_sets(run, written, flavour) if flavour else {}
    return {**indexes, **index_label_sets(run, written)}


def describe_vocabulary(run: Run, plan: CorpusPlan) -> dict[str, Receipt]:
    """In: the tokenizer. Out: by its name, the file that tells the trainer of the vocabulary, if it needs one."""
    if not (name := plan.vocabulary_file):
        return {}
    return {name: run.one(dictionary(plan.tokenizer) if name == DICTIONARY_FILE else meta(plan.tokenizer.vocab_size))}


@stage(version=1, publishes=True)
def meta(sink: Sink, vocab_size: int) -> NoFacts:
    """In: the size of the vocabulary. Out: nanoGPT's meta.pkl."""
    sink.part("pkl", meta_bytes(vocab_size))
    return {}
