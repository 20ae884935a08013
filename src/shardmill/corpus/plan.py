"""What the corpus flow settles before its first task."""

from dataclasses import dataclass, field
from itertools import chain

from shardmill.corpus.chat.inputs import conversation_shards
from shardmill.corpus.chat.template import ChatTemplate, chat_template
from shardmill.corpus.documents import Kind
from shardmill.corpus.filters.plan import FilterPlan, plan_filters
from shardmill.corpus.inputs import document_shards
from shardmill.corpus.items import Wrapping
from shardmill.corpus.layout import corpus_claim, set_stems
from shardmill.datasets.infoxlm import NO_VALIDATION_WARNING, UNSHUFFLED_WARNING
from shardmill.datasets.packing import Packing
from shardmill.datasets.tokenizer_plan import (
    fits_fairseq,
    no_dictionary_warning,
    resolved_tokenizer,
    special_id,
    unknown_id,
    within_reach,
)
from shardmill.datasets.writing import ItemFormat
from shardmill.errors import InputError
from shardmill.formats.indexed import dtype_for
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.flow.plan import Plan, Workspace
from shardmill.storage.inputs.line_map import LineMap, Span
from shardmill.storage.inputs.parquet import require_pyarrow
from shardmill.storage.inputs.shards import Shard
from shardmill.text.frozen import FrozenTokenizer

_NANOGPT_VOCABULARY = 1 << 16


@dataclass(frozen=True)
class CorpusPlan(Plan):
    shards: list[tuple[Shard, Kind]]
    tokenizer: FrozenTokenizer
    wrapping: Wrapping
    # The stem of each set's files, training first.
    sets: list[str]
    has_dictionary: bool
    # Whether the trainer joins documents end to end, and nothing that we add would show where one ends.
    lacks_separator: bool = False
    source_names: list[str] = field(default_factory=list)
    # The source of each shard.
    shard_sources: list[str] = field(default_factory=list)
    # How items are written after mixing, shuffling or packing. None where each shard becomes a part as it stands.
    item_format: ItemFormat | None = None
    seq_len: int = 0
    # A record that must lie in one item is cut to this many tokens. 0 means none is.
    longest_record: int = 0
    # For `infoxlm`, the token that opens each block of sentences.
    block_bos: int | None = None
    # Whether an empty document keeps its place, and whether the tokenizer's special tokens then make an item of it.
    keeps_empty: bool = False
    empty_is_item: bool = False
    filters: FilterPlan = field(default_factory=FilterPlan)
    # None unless the records are conversations.
    chat_template: ChatTemplate | None = None

    def spans(self, lines: LineMap) -> list[list[Span]]:
        """The lines of each shard."""
        return [lines.spans(shard) for shard, _ in self.shards]


def plan_corpus(space: Workspace[CorpusOptions]) -> CorpusPlan:
    options = space.options
    if options.format == "parquet":
        require_pyarrow("--format parquet needs pyarrow.")
    tokenizer = resolved_tokenizer(space, options.tokenizer)
    wrapping = _wrapping(space, tokenizer)
    is_fairseq, makes_blocks = options.format in ("fairseq", "infoxlm"), options.format == "infoxlm"
    has_dictionary = is_fairseq and fits_fairseq(tokenizer)
    if is_fairseq and not has_dictionary and options.format != "nanogpt":
        space.warnings.append(no_dictionary_warning(tokenizer))
    if makes_blocks and len(options.inputs_by_source) > 1 and not options.shuffle:
        space.warnings.append(UNSHUFFLED_WARNING)
    if makes_blocks and options.valid_fraction:
        space.warnings.append(NO_VALIDATION_WARNING)
    template = chat_template(space, tokenizer) if options.chat_key else None
    shards_of = conversation_shards if template else document_shards
    shards_by_source = {
        name: shards_of(space, patterns, options.key_of(name)) for name, patterns in options.inputs_by_source.items()
    }
    shards = list(chain(*shards_by_source.values()))
    is_one_stream = options.format in ("megatron", "nanogpt") or options.pack == "concat"
    filters = plan_filters(space)
    return CorpusPlan(
        claim=corpus_claim(options, has_dictionary, listed_reasons=filters.reasons),
        width=len(shards),
        filters=filters,
        shards=shards,
        tokenizer=within_reach(space, tokenizer),
        wrapping=wrapping,
        sets=set_stems(options),
        has_dictionary=has_dictionary,
        lacks_separator=is_one_stream and options.format != "parquet" and not wrapping.added and not template,
        source_names=list(shards_by_source),
        shard_sources=[name for name, of_source in shards_by_source.items() for _ in of_source],
        item_format=_item_format(options, wrapping.dtype),
        seq_len=options.item_length,
        longest_record=_longest_record(options),
        chat_template=template,
        keeps_empty=options.keep_empty,
        empty_is_item=options.keep_empty and wrapping.added > options.append_eod,
        block_bos=_block_token(tokenizer, tokenizer.cls_id, "CLS") if makes_blocks else None,
    )


def _longest_record(options: CorpusOptions) -> int:
    if options.format == "infoxlm":
        return options.item_length - 1
    return options.seq_len if options.chat_key and options.pack == "whole" else 0


def _item_format(options: CorpusOptions, dtype: str) -> ItemFormat | None:
    packing = None if options.pack == "none" else Packing(options.pack, options.seq_len)
    if options.format == "parquet":
        return ItemFormat("parquet", packing=packing)
    if packing or options.mixes_or_shuffles or options.format == "infoxlm" or options.chat_key:
        return ItemFormat("bin" if dtype else "jsonl", dtype, packing)
    return None


def _block_token(tokenizer: FrozenTokenizer, token_id: int | None, role: str) -> int:
    if token_id is None:
        raise InputError(
            f"--format infoxlm needs a {role} token, and {tokenizer.name} has none. Use a tokenizer such as XLM-R's."
        )
    return token_id


def _dtype(options: CorpusOptions, tokenizer: FrozenTokenizer) -> str:
    if options.format != "nanogpt":
        return "" if options.format in ("jsonl", "parquet") else dtype_for(tokenizer.vocab_size)
    if tokenizer.vocab_size > _NANOGPT_VOCABULARY:
        raise InputError(
            f"nanoGPT reads ids as uint16, but {tokenizer.name} has {tokenizer.vocab_size:,} tokens. "
            f"Use a tokenizer with at most {_NANOGPT_VOCABULARY:,}, or --format megatron."
        )
    return "<u2"


def _wrapping(space: Workspace[CorpusOptions], tokenizer: FrozenTokenizer) -> Wrapping:
    options = space.options
    # A chat template writes its own special tokens, and ends each turn with one.
    wraps = options.add_special_tokens and not options.chat_key
    before, after = (tokenizer.prefix_ids, tokenizer.suffix_ids) if wraps else ((), ())
    if options.format == "infoxlm":
        before, after = (), (_block_token(tokenizer, tokenizer.sep_id, "SEP"),)
    if options.append_eod or options.eod_token:
        eod = special_id(
            tokenizer, flag="eod_token", token=options.eod_token, own_id=tokenizer.eos_id, role="end-of-document"
        )
        if options.append_eod:
            after += (eod,)
        else:
            space.warnings.append("--eod_token is not written, since --append_eod is off.")
    dtype = _dtype(options, tokenizer)
    marks = [] if options.chat_key else [*before, *after, tokenizer.eos_id]
    separators = tuple(sorted({mark for mark in marks if mark is not None}))
    return Wrapping(before=before, after=after, dtype=dtype, unknown=unknown_id(tokenizer), separators=separators)
