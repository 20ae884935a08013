"""The stages of the corpus flow."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from os.path import commonprefix

from shardmill.arrange.mixing import NO_TRAINING_DOCUMENTS
from shardmill.arrange.records import SizedChunk
from shardmill.arrange.written import Written
from shardmill.corpus.items import (
    SelectedDocuments,
    Selection,
    SelectionFacts,
    Sets,
    Wrapping,
    select_documents,
    select_sentences,
)
from shardmill.corpus.plan import CorpusPlan
from shardmill.corpus.summary import special_text
from shardmill.errors import InputError
from shardmill.formats.documents.parquet import Parquet, types_in
from shardmill.formats.tokens.base import TokenFormat
from shardmill.options.corpus import CorpusOptions
from shardmill.options.mixture import UNNAMED_SOURCE
from shardmill.readers.text.base import TextShard, lines_of
from shardmill.readers.text.extracting import ExtractFacts, Extracting, as_extracted, store_documents
from shardmill.runtime.run import Run
from shardmill.runtime.stage import stage
from shardmill.steps.base import Measure
from shardmill.steps.drops import Kept, listing_files, reasons_in, total_counts
from shardmill.storage.cache import Receipt, Sink
from shardmill.storage.inputs.shards import first_rows
from shardmill.tasks.arrange import in_blocks
from shardmill.tasks.dropped import list_drops
from shardmill.tasks.steps import Applied
from shardmill.tasks.tokenizing import serialize, tokenize
from shardmill.tokenization import Tokens, check_special_text, unknown_id


def extract_documents(run: Run, options: CorpusOptions, plan: CorpusPlan) -> list[TextShard]:
    """In: all shards. Out: the same, with those of pages and whole files replaced by their documents."""
    chosen = {number: shard for number, shard in enumerate(plan.shards) if isinstance(shard.reader, Extracting)}
    names = {number: [piece.source.name for piece in shard.inputs[0].pieces] for number, shard in chosen.items()}
    # A path must not depend on where the input lies.
    above = commonprefix(list(chain(*names.values()))).rfind("/") + 1  # noqa: RUF071
    stored = run.each(extract(chosen[n], [name[above:] for name in names[n]], options.extractor) for n in chosen)
    extracted = {number: as_extracted(chosen[number], each) for number, each in zip(chosen, stored, strict=True)}
    return [extracted.get(number, shard) for number, shard in enumerate(plan.shards)]


@stage(version=1)
def extract(sink: Sink, shard: TextShard, paths: list[str], extractor: str) -> ExtractFacts:
    """In: a shard of pages or whole files. Out: their documents, as JSONL."""
    return store_documents(sink, shard, paths, extractor)


def tokenize_shards(run: Run, options: CorpusOptions, plan: CorpusPlan, applied: Applied) -> list[Tokens]:
    """Without a tokenizer, the records themselves take the place of the tokens."""
    shards = applied.shards
    if not options.tokenizer:
        added = [(name, n) for n, step in enumerate(plan.steps) if isinstance(step, Measure) for name in step.adds]
        return run.each(
            serialize(shard, [(name, applied.results[n][at]) for name, n in added]) for at, shard in enumerate(shards)
        )
    # The tokenizer's fingerprint covers its ids, but not which of them is the unknown token.
    tokens = run.each(tokenize(shard, plan.tokenizer, options.engine, unknown_id(plan.tokenizer)) for shard in shards)
    [lines] = lines_of(shards, run.lines())
    check_special_text(options, special_text(tokens, lines), total_counts(tokens).read)
    return tokens


def split(run: Run, options: CorpusOptions, plan: CorpusPlan, tokens: list[Tokens], kept: Kept) -> Sets:
    """In: every shard's tokens. Out: the training items of each source, and any validation items."""
    training, *validation = plan.stems
    fraction = options.valid_fraction or (_small_validation_fraction(tokens) if validation else 0.0)
    if options.keep_empty:
        work = {
            training: [
                select_all(shard, plan.wrapping, options.appends_eod, options.legacy == "neox") for shard in tokens
            ]
        }
    else:
        rules = {stem: Selection(plan.wrapping, fraction, stem != training, plan.longest_record) for stem in plan.stems}
        work = {
            stem: [select(*shard, rules[stem]) for shard in zip(tokens, kept.shards, strict=True)] for stem in rules
        }
    selected = run.groups(work)
    if not any(each.facts["items"] for each in selected[training]):
        if any(each.facts["unlabelled"]["count"] for each in selected[training]):
            raise InputError(
                f"No conversation has a whole answer within its first {options.item_length:,} tokens. Raise --seq_len."
            )
        raise InputError(NO_TRAINING_DOCUMENTS)

    items, firsts = {}, first_rows(kept.lines[0])
    for stem, of_set in selected.items():
        sources: dict[str, list[SizedChunk]] = {name: [] for name in options.inputs_by_source}
        for source, shard, chosen, first_row in zip(plan.shard_sources, tokens, of_set, firsts, strict=True):
            sources[source].append(SizedChunk(SelectedDocuments(shard, chosen, plan.wrapping, first_row), chosen))
        if options.keep_empty:
            # The sources just follow one another.
            sources = {UNNAMED_SOURCE: list(chain(*sources.values()))}
        items[stem] = (
            sources if plan.block_bos is None else in_blocks(run, sources, plan.block_bos, options.item_length)
        )
    held_out = {stem: [each.counted for each in chain(*items[stem].values())] for stem in validation}
    return Sets(items[training], held_out, list(chain(*selected.values())))


def _small_validation_fraction(shards: Sequence[Tokens]) -> float:
    """1%, or as much as should give a small corpus eight documents and 4,096 tokens, but never over a fifth."""
    tokens = sum(shard.facts["tokens"] for shard in shards)
    documents = sum(shard.facts["kept"] for shard in shards)
    return min(0.2, max(0.01, 8 / documents, 4096 / tokens))


@stage(version=7, batch=64)
def select(sink: Sink, shard: Tokens, kept: Receipt, selection: Selection) -> SelectionFacts:
    """In: a shard's tokens. Out: the documents that belong to one set, and the size of each as an item."""
    return select_documents(sink, shard, kept, selection)


@stage(version=2, batch=64)
def select_all(sink: Sink, shard: Tokens, wrapping: Wrapping, appends_eod: bool, is_neox: bool) -> SelectionFacts:
    """In: a shard's tokens. Out: its sentences as items, and the number of them in each document, even if it is 0."""
    return select_sentences(sink, shard, wrapping, appends_eod, is_neox)


def format_for(run: Run, plan: CorpusPlan, tokens: list[Tokens]) -> TokenFormat:
    """In: all records. Out: the format, which for Parquet of text has the types of their fields."""
    if not isinstance(plan.format, Parquet):
        return plan.format
    return plan.format.with_columns(each.facts["types"] for each in run.each(map(field_types, tokens)))


@stage(version=1, batch=4)
def field_types(sink: Sink, records: Tokens) -> dict[str, dict[str, str]]:
    """In: a shard's records. Out: the type of each of their fields."""
    return {"types": types_in(records["tokens"].tobytes())}


def with_later_drops(run: Run, kept: Kept, sets: Sets, written: Written) -> Kept:
    """Adds the listings of the records that were lost to truncation and to packing."""
    parts, lines = written.every_part, kept.lines[0] * len(written.parts)
    listings = {**list_drops(run, reasons_in(sets.selected), sets.selected, lines)}
    # Packing knows the rows of the whole input, and not those of a shard.
    listings |= list_drops(run, reasons_in(parts), parts, kept.all_lines * len(parts))
    return replace(kept, listings=kept.listings | listing_files(listings))
