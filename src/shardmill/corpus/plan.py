"""What the corpus flow settles before its first task."""

from dataclasses import dataclass, field
from itertools import chain

from shardmill.arrange.mixing import MixingRule, mixing_rule
from shardmill.arrange.packing import Packing
from shardmill.corpus.chat.template import ChatTemplate, chat_template
from shardmill.corpus.filters.plan import FilterPlan, plan_filters
from shardmill.corpus.inputs import source_shards
from shardmill.corpus.items import Wrapping
from shardmill.corpus.scripts import as_the_script_reads, script_eod
from shardmill.errors import InputError
from shardmill.formats.tokens.base import TokenFormat
from shardmill.formats.tokens.infoxlm import examples_in
from shardmill.options.corpus import CorpusOptions
from shardmill.readers.text.base import TextShard
from shardmill.runtime.plan import Plan
from shardmill.storage.inputs.shards import LineMap, Span
from shardmill.storage.workspace import Workspace
from shardmill.text.frozen import FrozenTokenizer
from shardmill.tokenization import readable_by_workers, resolved_tokenizer, special_id, unknown_id


@dataclass(frozen=True)
class CorpusPlan(Plan):
    shards: list[TextShard]
    tokenizer: FrozenTokenizer
    wrapping: Wrapping
    # The stem of each set's files, training first.
    stems: list[str]
    valid_fraction: float
    format: TokenFormat
    packing: Packing | None
    mixing: MixingRule
    source_names: list[str] = field(default_factory=list)
    # The source of each shard.
    shard_sources: list[str] = field(default_factory=list)
    seq_len: int = 0
    # A record that must lie in one item is cut to this many tokens. 0 means none is.
    longest_record: int = 0
    # Where an item is a block of sentences, the token that opens it.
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
        return [lines.spans(*shard.inputs) for shard in self.shards]


def plan_corpus(space: Workspace[CorpusOptions]) -> CorpusPlan:
    options = space.options
    tokenizer = resolved_tokenizer(space, options.tokenizer)
    wrapping, form = _wrapping(space, tokenizer), options.token_format.for_tokenizer(tokenizer, space.warnings)
    form.check(options, space.warnings)
    stems = [options.name or form.stems[0], form.stems[1]][
        : 1 + bool(options.valid_fraction or form.needs_validation_set)
    ]
    scatters_pieces = options.shuffles and not form.reads_across_items
    packing = None if options.pack == "none" else Packing(options.pack, options.seq_len, scatters_pieces)
    template = chat_template(space, tokenizer) if options.chat_key else None
    shards_by_source = {name: source_shards(space, name, template) for name in options.inputs_by_source}
    shards = list(chain(*shards_by_source.values()))
    if options.copies_a_script and options.keep_empty:
        shards = as_the_script_reads(space, tokenizer, shards)
    filters = plan_filters(space)
    return CorpusPlan(
        claim=form.claim(stems, packed=bool(packing), labelled=bool(template)),
        width=len(shards),
        filters=filters,
        shards=shards,
        tokenizer=readable_by_workers(space, tokenizer),
        wrapping=wrapping,
        stems=stems,
        valid_fraction=options.valid_fraction,
        format=form,
        packing=packing,
        mixing=mixing_rule(space, tokenizer, examples_in(options.match, tokenizer), is_packed=bool(packing)),
        source_names=list(shards_by_source),
        shard_sources=[name for name, of_source in shards_by_source.items() for _ in of_source],
        seq_len=options.item_length,
        longest_record=_longest_record(options),
        chat_template=template,
        keeps_empty=options.keep_empty,
        empty_is_item=options.keep_empty and options.legacy != "neox" and wrapping.added > options.appends_eod,
        appends_eod=options.appends_eod,
        is_neox=options.legacy == "neox",
        block_bos=_block_token(options, tokenizer, tokenizer.cls_id, "CLS") if form.block_length else None,
    )


def _longest_record(options: CorpusOptions) -> int:
    if options.token_format.block_length:
        return options.item_length - 1
    return options.seq_len if options.chat_key and options.pack == "whole" else 0


def _block_token(options: CorpusOptions, tokenizer: FrozenTokenizer, token_id: int | None, role: str) -> int:
    if token_id is None:
        raise InputError(
            f"--format {options.format} needs a {role} token, and {tokenizer.name} has none. "
            "Use a tokenizer such as XLM-R's."
        )
    return token_id


def _wrapping(space: Workspace[CorpusOptions], tokenizer: FrozenTokenizer) -> Wrapping:
    options = space.options
    # A chat template writes its own special tokens, and ends each turn with one.
    wraps = options.add_special_tokens and not options.chat_key
    before, after = (tokenizer.prefix_ids, tokenizer.suffix_ids) if wraps else ((), ())
    if wraps and options.legacy == "megatron" and tokenizer.is_sentencepiece:
        # As Megatron's legacy Llama2Tokenizer does. Its other SentencePiece types add nothing.
        before = () if tokenizer.bos_id is None else (tokenizer.bos_id,)
    if options.token_format.block_length:
        before, after = (), (_block_token(options, tokenizer, tokenizer.sep_id, "SEP"),)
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
    return Wrapping(before, after, unknown_id(tokenizer), separator)
