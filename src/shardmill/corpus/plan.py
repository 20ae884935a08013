"""What the corpus flow settles before its first task."""

from dataclasses import dataclass
from itertools import chain

from shardmill.arrange.mixing import MixingRule, mixing_rule
from shardmill.arrange.packing import Packing
from shardmill.corpus.chat.reading import FilteredMessages
from shardmill.corpus.chat.template import chat_template
from shardmill.corpus.inputs import evaluation_shards, source_shards
from shardmill.corpus.items import Wrapping
from shardmill.corpus.scripts import as_the_script_reads, script_eod
from shardmill.errors import InputError
from shardmill.formats.tokens.base import TokenFormat
from shardmill.formats.tokens.infoxlm import examples_in
from shardmill.options.corpus import CorpusOptions
from shardmill.readers.text.base import TextShard
from shardmill.runtime.plan import Plan
from shardmill.steps.base import Rewrite, Step
from shardmill.steps.choosing import chosen_steps
from shardmill.steps.duplicate import Duplicate
from shardmill.steps.filtered import Filtered
from shardmill.steps.text import TEXT_STEPS
from shardmill.steps.text.excluded import Excluded
from shardmill.steps.text.near_duplicate import NearDuplicate
from shardmill.storage.workspace import Workspace
from shardmill.text.frozen import FrozenTokenizer
from shardmill.tokenization import readable_by_workers, resolved_tokenizer, special_id


@dataclass(frozen=True)
class CorpusPlan(Plan):
    shards: list[TextShard]
    tokenizer: FrozenTokenizer
    wrapping: Wrapping
    # The stem of each set's files, training first.
    stems: list[str]
    steps: list[Step]
    format: TokenFormat
    packing: Packing | None
    mixing: MixingRule
    # The source of each shard.
    shard_sources: list[str]
    # A record that must lie in one item is cut to this many tokens. 0 means none is.
    longest_record: int
    # Where an item is a block of sentences, the token that opens it.
    block_bos: int | None


def plan_corpus(space: Workspace[CorpusOptions]) -> CorpusPlan:
    options = space.options
    tokenizer = resolved_tokenizer(space, options.tokenizer)
    wrapping, form = _wrapping(space, tokenizer), options.token_format.for_tokenizer(tokenizer, space.warnings)
    form.check(options, space.warnings)
    has_validation = options.valid_fraction or form.needs_validation_set
    stems = [options.name or form.stems[0], *form.stems[1:] * bool(has_validation)]
    scatters_pieces = options.shuffles and not form.reads_across_items
    packing = None if options.pack == "none" else Packing(options.pack, options.seq_len, scatters_pieces)
    template = chat_template(space, tokenizer) if options.chat_key else None
    shards_by_source = {name: source_shards(space, name, template) for name in options.inputs_by_source}
    shards = list(chain(*shards_by_source.values()))
    if options.copies_a_script and options.keep_empty:
        shards = as_the_script_reads(space, tokenizer, shards)
    return CorpusPlan(
        claim=form.claim(stems, packed=bool(packing), labelled=bool(template)),
        width=len(shards),
        steps=_steps(space),
        shards=shards,
        tokenizer=readable_by_workers(space, tokenizer),
        wrapping=wrapping,
        stems=stems,
        format=form,
        packing=packing,
        mixing=mixing_rule(space, tokenizer, examples_in(options.match, tokenizer), is_packed=bool(packing)),
        shard_sources=[name for name, of_source in shards_by_source.items() for _ in of_source],
        longest_record=_longest_record(options),
        block_bos=_block_token(options, tokenizer, tokenizer.cls_id, "CLS") if form.block_length else None,
    )


def _steps(space: Workspace[CorpusOptions]) -> list[Step]:
    options = space.options
    function = (FilteredMessages if options.chat_key else Filtered).of(options.filter, options.filter_version)
    evaluation = evaluation_shards(space)
    of_flags: list[Step] = [Excluded(within=evaluation, ngram=options.exclude_ngram)] if evaluation else []
    of_flags += [Duplicate()] if options.dedup else []
    of_flags += [NearDuplicate()] if options.near_dedup else []
    steps = chosen_steps(TEXT_STEPS, options.steps, of_flags)
    if options.chat_key and (rewriting := [step.name for step in steps if isinstance(step, Rewrite)]):
        raise InputError(f"--steps {rewriting[0]} rewrites plain text. To change conversations, use --filter.")
    return [*function, *steps]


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
    return Wrapping(before, after, separator)
