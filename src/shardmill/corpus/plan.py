"""What the corpus flow settles before its first task."""

from dataclasses import dataclass, field
from itertools import chain

from shardmill.arrange.mixing import MixingRule, mixing_rule
from shardmill.arrange.packing import Packing
from shardmill.corpus import nanogpt
from shardmill.corpus.chat.inputs import conversation_shards
from shardmill.corpus.chat.template import ChatTemplate, chat_template
from shardmill.corpus.documents import Kind
from shardmill.corpus.filters.plan import FilterPlan, plan_filters
from shardmill.corpus.inputs import document_shards
from shardmill.corpus.items import Wrapping
from shardmill.corpus.layout import DICTIONARY_FILE, corpus_claim, set_stems
from shardmill.corpus.scripts import script_eod, script_of
from shardmill.datasets.infoxlm import NO_VALIDATION_WARNING, examples_in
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
from shardmill.runtime.plan import Plan
from shardmill.storage.inputs.parquet import require_pyarrow
from shardmill.storage.inputs.shards import LineMap, Shard, Span
from shardmill.storage.workspace import Workspace
from shardmill.text.frozen import FrozenTokenizer


@dataclass(frozen=True)
class CorpusPlan(Plan):
    shards: list[tuple[Shard, Kind]]
    tokenizer: FrozenTokenizer
    wrapping: Wrapping
    # The stem of each set's files, training first.
    sets: list[str]
    # The name of the file that tells the trainer of the vocabulary, if there is one.
    vocabulary_file: str
    mixing: MixingRule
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
    appends_eod: bool = False
    is_neox: bool = False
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
    vocabulary_file, makes_blocks = _vocabulary_file(space, tokenizer), options.format == "infoxlm"
    if makes_blocks and options.valid_fraction:
        space.warnings.append(NO_VALIDATION_WARNING)
    template = chat_template(space, tokenizer) if options.chat_key else None
    shards_of = conversation_shards if template else document_shards
    shards_by_source = {
        name: shards_of(space, patterns, options.key_of(name)) for name, patterns in options.inputs_by_source.items()
    }
    shards = list(chain(*shards_by_source.values()))
    if options.copies_a_script and options.keep_empty:
        script = script_of(options, tokenizer, [shard for shard, _ in shards], space.warnings)
        shards = [(shard, script if kind == "jsonl" else kind) for shard, kind in shards]
    filters = plan_filters(space)
    return CorpusPlan(
        claim=corpus_claim(options, vocabulary_file),
        width=len(shards),
        filters=filters,
        shards=shards,
        tokenizer=within_reach(space, tokenizer),
        wrapping=wrapping,
        sets=set_stems(options),
        vocabulary_file=vocabulary_file,
        mixing=mixing_rule(space, tokenizer, examples_in(options.match, tokenizer), is_packed=options.pack != "none"),
        source_names=list(shards_by_source),
        shard_sources=[name for name, of_source in shards_by_source.items() for _ in of_source],
        item_format=_item_format(options, wrapping.dtype),
        seq_len=options.item_length,
        longest_record=_longest_record(options),
        chat_template=template,
        keeps_empty=options.keep_empty,
        empty_is_item=options.keep_empty and options.legacy != "neox" and wrapping.added > options.appends_eod,
        appends_eod=options.appends_eod,
        is_neox=options.legacy == "neox",
        block_bos=_block_token(tokenizer, tokenizer.cls_id, "CLS") if makes_blocks else None,
    )


def _vocabulary_file(space: Workspace[CorpusOptions], tokenizer: FrozenTokenizer) -> str:
    if space.options.format == "nanogpt" and tokenizer.vocab_size != nanogpt.OWN_VOCABULARY:
        return nanogpt.META_FILE
    if space.options.format in ("fairseq", "infoxlm"):
        if fits_fairseq(tokenizer):
            return DICTIONARY_FILE
        space.warnings.append(no_dictionary_warning(tokenizer))
    return ""


def _longest_record(options: CorpusOptions) -> int:
    if options.format == "infoxlm":
        return options.item_length - 1
    return options.seq_len if options.chat_key and options.pack == "whole" else 0


def _item_format(options: CorpusOptions, dtype: str) -> ItemFormat | None:
    # nanoGPT reads across the ends of items, so there a document must go on in the next one.
    scatters_pieces = options.shuffles and options.format != "nanogpt"
    packing = None if options.pack == "none" else Packing(options.pack, options.seq_len, scatters_pieces)
    if options.format == "parquet":
        return ItemFormat("parquet", packing=packing)
    if packing or options.mixes or options.shuffles or options.format == "infoxlm" or options.chat_key:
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
    if tokenizer.vocab_size > nanogpt.LARGEST_VOCABULARY:
        raise InputError(
            f"nanoGPT reads ids as uint16, but {tokenizer.name} has {tokenizer.vocab_size:,} tokens. "
            f"Use a tokenizer with at most {nanogpt.LARGEST_VOCABULARY:,}, or --format megatron."
        )
    return "<u2"


def _wrapping(space: Workspace[CorpusOptions], tokenizer: FrozenTokenizer) -> Wrapping:
    options = space.options
    # A chat template writes its own special tokens, and ends each turn with one.
    wraps = options.add_special_tokens and not options.chat_key
    before, after = (tokenizer.prefix_ids, tokenizer.suffix_ids) if wraps else ((), ())
    if wraps and options.legacy == "megatron" and tokenizer.is_sentencepiece:
        # As Megatron's legacy Llama2Tokenizer does. Its other SentencePiece types add nothing.
        before = () if tokenizer.bos_id is None else (tokenizer.bos_id,)
    if options.format == "infoxlm":
        before, after = (), (_block_token(tokenizer, tokenizer.sep_id, "SEP"),)
    separator = None
    if options.appends_eod:
        own_id = script_eod(options, tokenizer, space.warnings) if options.copies_a_script else tokenizer.eod_id
        eod = special_id(tokenizer, flag="eod_token", token=options.eod_token, own_id=own_id, role="end-of-document")
        separator = None if options.copies_a_script else eod
        # A tokenizer such as XLM-R's adds it already.
        if after[-1:] != (separator,):
            after += (eod,)
    elif options.eod_token:
        space.warnings.append("--eod_token is not written, since --append_eod is off.")
    return Wrapping(before, after, _dtype(options, tokenizer), unknown_id(tokenizer), separator)
