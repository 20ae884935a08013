"""What the corpus flow settles before its first task: its tokenizer, its steps, and the shards of its input."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from shardmill.arrange.mixing import MixingRule, mixing_rule
from shardmill.arrange.packing import Packing
from shardmill.corpus.chat.messages import conversation_keys
from shardmill.corpus.chat.reading import ChatReader, FilteredMessages, SpokenTexts
from shardmill.corpus.chat.shapes import USUAL_CHAT_KEYS, Shapes
from shardmill.corpus.chat.template import chat_template
from shardmill.corpus.items import Wrapping
from shardmill.corpus.scripts import as_the_script_reads, script_eod
from shardmill.errors import InputError
from shardmill.formats.tokens.base import TokenFormat
from shardmill.formats.tokens.infoxlm import examples_in
from shardmill.options.corpus import CorpusOptions
from shardmill.readers.text.base import Keys, TextShard, field_at
from shardmill.readers.text.jsonl import Jsonl
from shardmill.readers.text.opening import first_record, text_shards
from shardmill.readers.text.sampling import sampled
from shardmill.runtime.run import Plan
from shardmill.steps.base import Rewrite, Step
from shardmill.steps.choosing import chosen_steps, with_flags
from shardmill.steps.duplicate import Duplicate
from shardmill.steps.filtered import Filtered
from shardmill.steps.text import TEXT_STEPS
from shardmill.steps.text.excluded import Excluded
from shardmill.steps.text.near_duplicate import NearDuplicate
from shardmill.storage.workspace import Workspace
from shardmill.text.byte_vocabulary import BYTES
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
    # Whether the input is fine-tuning records, of any shape.
    has_conversations: bool


def plan_corpus(space: Workspace[CorpusOptions]) -> CorpusPlan:
    options = space.options
    tokenizer = resolved_tokenizer(space, options.tokenizer or BYTES)
    form = options.token_format.for_tokenizer(tokenizer, space.warnings)
    form.check(options, space.warnings)
    has_validation = options.valid_fraction or form.needs_validation_set
    stems = [options.name or form.stems[0], *form.stems[1:] * bool(has_validation)]
    scatters_pieces = options.shuffles and not form.reads_across_items
    packing = None if options.pack == "none" else Packing(options.pack, options.seq_len, scatters_pieces)
    is_named = bool(options.chat_key or options.columns)
    steps = _chosen_steps(options, is_named)
    with_fields = not options.tokenizer or any(
        step.reads_fields or getattr(step, "takes_records", False) for step in steps
    )
    opened = {name: source_shards(space, name, with_fields) for name in options.inputs_by_source}
    if is_chat := _holds_conversations(options, chain(*opened.values())):
        opened = _as_conversations(space, tokenizer, opened)
        steps = steps if is_named else _chosen_steps(options, is_chat)
    wrapping = _wrapping(space, tokenizer, is_chat)
    shards_by_source = sampled(space, opened)
    shards = list(chain(*shards_by_source.values()))
    if options.copies_a_script and options.keep_empty:
        shards = as_the_script_reads(space, tokenizer, shards)
    return CorpusPlan(
        claim=form.claim(stems, packed=bool(packing), labelled=is_chat and bool(options.tokenizer)),
        width=len(shards),
        steps=with_flags(steps, _steps_of_flags(space)),
        shards=shards,
        tokenizer=readable_by_workers(space, tokenizer),
        wrapping=wrapping,
        stems=stems,
        format=form,
        packing=packing,
        mixing=mixing_rule(space, tokenizer, examples_in(options.match, tokenizer)),
        shard_sources=[name for name, of_source in shards_by_source.items() for _ in of_source],
        longest_record=_longest_record(options, is_chat),
        has_conversations=is_chat,
        block_bos=_block_token(options, tokenizer, tokenizer.cls_id, "CLS") if form.block_length else None,
    )


def _chosen_steps(options: CorpusOptions, is_chat: bool) -> list[Step]:
    function = (FilteredMessages if is_chat else Filtered).of(options.filter, options.filter_version)
    steps = chosen_steps(TEXT_STEPS, options.steps)
    if is_chat and (rewriting := [step.name for step in steps if isinstance(step, Rewrite)]):
        raise InputError(f"--steps {rewriting[0]} rewrites plain text. To change conversations, use --filter.")
    return [*function, *steps]


def _steps_of_flags(space: Workspace[CorpusOptions]) -> list[Step]:
    options, evaluation = space.options, evaluation_shards(space)
    steps: list[Step] = [Excluded(within=evaluation, ngram=options.exclude_ngram)] if evaluation else []
    return steps + [Duplicate()] * options.dedup + [NearDuplicate()] * options.near_dedup


def _longest_record(options: CorpusOptions, is_chat: bool) -> int:
    if options.token_format.block_length:
        return options.item_length - 1
    return options.seq_len if is_chat and options.pack == "whole" else 0


def _block_token(options: CorpusOptions, tokenizer: FrozenTokenizer, token_id: int | None, role: str) -> int:
    if token_id is None:
        raise InputError(
            f"--format {options.format} needs a {role} token, and {tokenizer.name} has none. "
            "Use a tokenizer such as XLM-R's."
        )
    return token_id


def _wrapping(space: Workspace[CorpusOptions], tokenizer: FrozenTokenizer, is_chat: bool) -> Wrapping:
    options = space.options
    # A chat template writes its own special tokens, and ends each turn with one.
    wraps = options.add_special_tokens and not is_chat
    before, after = (tokenizer.prefix_ids, tokenizer.suffix_ids) if wraps else ((), ())
    if wraps and options.legacy == "megatron" and tokenizer.is_sentencepiece:
        # As Megatron's legacy Llama2Tokenizer does. Its other SentencePiece types add nothing.
        before = () if tokenizer.bos_id is None else (tokenizer.bos_id,)
    if options.token_format.block_length:
        before, after = (), (_block_token(options, tokenizer, tokenizer.sep_id, "SEP"),)
    separator = None
    if options.append_eod is True if is_chat else options.appends_eod:
        own_id = script_eod(options, tokenizer, space.warnings) if options.copies_a_script else tokenizer.eod_id
        eod = special_id(tokenizer, flag="eod_token", token=options.eod_token, own_id=own_id, role="end-of-document")
        separator = None if options.copies_a_script else eod
        # A tokenizer such as XLM-R's adds it already.
        if after[-1:] != (separator,):
            after += (eod,)
    elif options.eod_token and (not is_chat or tokenizer.chat_templates or options.chat_template):
        space.warnings.append("--eod_token is not written, since --append_eod is off.")
    return Wrapping(before, after, separator)


def source_shards(space: Workspace[CorpusOptions], source: str, with_fields: bool) -> list[TextShard]:
    options, shapes = space.options, _shapes(space.options, source)
    patterns = options.inputs_by_source[source]
    if options.chat_key or options.columns:
        return text_shards(space, patterns, shapes.named_keys, options.input_format)
    document = "line" if options.copies_a_script else options.document
    keys = Keys((shapes.text_key,), "--text_key", "document", with_fields, document)
    # Megatron's scripts know only documents.
    choose_keys = None if options.copies_a_script or options.keep_empty else partial(shapes.keys_of, keys)
    return text_shards(space, patterns, keys, options.input_format, choose_keys)


def _shapes(options: CorpusOptions, source: str) -> Shapes:
    key = options.key_of(source)
    return Shapes(chat_key=key) if options.chat_key else Shapes(columns=tuple(options.columns), text_key=key)


def _holds_conversations(options: CorpusOptions, shards: Iterable[TextShard]) -> bool:
    """One run cannot hold both kinds, since only one has labels."""
    files = {shard.reader.keys.holds: shard.inputs[0].pieces[0].source.name for shard in shards}
    if "conversation" not in files:
        if options.chat_settings:
            raise InputError(
                f"--{options.chat_settings[0]} is for fine-tuning records, but the input is read as plain documents. "
                "It needs --chat_key or --columns to name the fields."
            )
        return False
    if "document" in files:
        raise InputError(
            f"{files['conversation']} holds fine-tuning records, but {files['document']} is read as plain documents. "
            "Prepare each kind in a run of its own, or name the fields with --chat_key or --columns."
        )
    if fault := options.unfit_for_conversations:
        raise InputError(f"{files['conversation']} holds fine-tuning records: {fault}.")
    return True


def _as_conversations(
    space: Workspace[CorpusOptions], tokenizer: FrozenTokenizer, opened: dict[str, list[TextShard]]
) -> dict[str, list[TextShard]]:
    options = space.options
    template = chat_template(space, tokenizer) if options.tokenizer else None

    def reader(source: str, shard: TextShard) -> ChatReader:
        wanted = options.preference == "chosen", options.train_on == "last"
        return ChatReader(shard.reader.keys, _whole_records(shard), _shapes(options, source), template, *wanted)

    return {name: [shard._replace(reader=reader(name, shard)) for shard in opened[name]] for name in opened}


def _whole_records(shard: TextShard) -> Jsonl:
    if not isinstance(shard.reader, Jsonl):
        raise InputError(f"{shard.inputs[0].pieces[0].source.name} is in a format that cannot hold conversations.")
    return shard.reader


def evaluation_shards(space: Workspace[CorpusOptions]) -> list[TextShard]:
    """They have formats of their own, so --input_format does not apply. Each message of a conversation is a text."""
    options, own_space = space.options, space.for_evaluation_sets()
    shards: list[TextShard] = []
    for key, patterns in options.excluded_by_key.items():
        of_key = [shard for pattern in patterns for shard in _evaluation_set(own_space, pattern, key)]
        is_named = any(word.rpartition("=")[2] == key for word in options.exclude_key)
        if is_named and not any(shard.reader.has_fields for shard in of_key):
            raise InputError(
                f"--exclude_key {key}: {of_key[0].inputs[0].pieces[0].source.name} is read as plain text, which has no "
                "fields. If it is a table, name it .csv or .tsv. Otherwise leave the key out."
            )
        shards += of_key
    return shards


def _evaluation_set(space: Workspace[CorpusOptions], pattern: str, key: str) -> list[TextShard]:
    options, as_documents = space.options, Keys((key,), "--exclude_key", "document")
    record = first_record(space, pattern, as_documents)
    candidates = [key] if options.exclude_key or field_at(record, key) else [options.chat_key, *USUAL_CHAT_KEYS]
    if not (chat_key := next((each for each in candidates if _is_conversation(record, each)), "")):
        return text_shards(space, [pattern], as_documents)
    keys = conversation_keys(chat_key, "--exclude_key")
    shards = text_shards(space, [pattern], keys)
    return [shard._replace(reader=SpokenTexts(keys, _whole_records(shard))) for shard in shards]


def _is_conversation(record: dict[str, Any], key: str) -> bool:
    holder, name = field_at(record, key) or ({}, key)
    return isinstance(turns := holder.get(name), list) and any(isinstance(turn, dict) for turn in turns)
