"""What the tlm flow settles before its first task: its tokenizer, its steps, and the shards of its pairs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise

from shardmill.arrange.mixing import MixingRule, mixing_rule
from shardmill.errors import InputError
from shardmill.formats.indexed import dtype_for
from shardmill.formats.tokens.base import TokenFormat
from shardmill.formats.tokens.infoxlm import TRAINING_STEM, XLCO_ITEMS_PER_EXAMPLE, InfoXlm, examples_in
from shardmill.options.mixture import UNNAMED_SOURCE
from shardmill.options.tlm import TlmOptions
from shardmill.ragged import offsets_of
from shardmill.readers.text.base import Keys, Reader, TextShard, some_names
from shardmill.readers.text.cells import without_quotes
from shardmill.readers.text.opening import plain_texts, text_shards
from shardmill.readers.text.plain import PlainText
from shardmill.readers.text.sampling import sampled, some_rows
from shardmill.runtime.run import Plan
from shardmill.steps.base import Measure, Step
from shardmill.steps.choosing import chosen_steps
from shardmill.steps.duplicate import Duplicate
from shardmill.steps.filtered import FilteredPairs
from shardmill.steps.pairs import PAIR_STEPS
from shardmill.steps.pairs.excluded import Excluded
from shardmill.steps.pairs.token_ratio import Ratio
from shardmill.steps.results import SourceOfPairs
from shardmill.storage.inputs.finding import InputFile, as_kept
from shardmill.storage.inputs.shards import cut
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.unpacking import plain_name, suffix_of
from shardmill.storage.workspace import Workspace
from shardmill.text.byte_vocabulary import BYTES
from shardmill.text.frozen import FrozenTokenizer
from shardmill.text.languages import usual_code
from shardmill.tlm.items import ItemLayout, PairForm
from shardmill.tlm.languages import checked_languages
from shardmill.tlm.translation import translation_claim, translation_format, wrappings
from shardmill.tokenization import readable_by_workers, resolved_tokenizer, special_id

_LEARNED_PAIRS = 50_000
_STRUCTURED = (".csv", ".json", ".jsonl", ".parquet", ".sgm", ".tmx", ".xlsx", ".xml")


@dataclass(frozen=True)
class TlmPlan(Plan):
    shards: list[TextShard]
    tokenizer: FrozenTokenizer
    steps: list[Step]
    format: TokenFormat
    pair_form: PairForm
    mixing: MixingRule
    sources: dict[str, SourceOfPairs]
    # Makes a trained tokenizer readable by the workers.
    for_workers: Callable[[FrozenTokenizer], FrozenTokenizer]


def plan_tlm(space: Workspace[TlmOptions]) -> TlmPlan:
    options = space.options
    by_source = sampled(space, shards_by_source(space))
    shards = list(chain(*by_source.values()))
    # Until a vocabulary has been trained, the bytes stand in for it.
    is_text = options.format == "text" or options.train_tokenizer
    tokenizer = resolved_tokenizer(space, BYTES if is_text else options.model_name)
    if options.layout == "translation":
        form, least_pairs = translation_format(options, tokenizer), 0
        layout = ItemLayout(bos=0, eos=0, dtype=dtype_for(max(tokenizer.vocab_size, options.train_tokenizer)))
        pair_form = PairForm(layout, False, 1, options.max_pos, 0, wrappings(options, tokenizer))
    else:
        form, pair_form, least_pairs = _for_infoxlm(space, tokenizer)
    steps = _steps(space)
    return TlmPlan(
        claim=translation_claim(options, form) if pair_form.wrappings else form.claim([TRAINING_STEM]),
        width=2 * len(shards),
        shards=shards,
        tokenizer=readable_by_workers(space, tokenizer),
        steps=steps,
        format=form,
        mixing=mixing_rule(space, tokenizer, least_items=least_pairs),
        sources=_sources(space, by_source, steps),
        pair_form=pair_form,
        for_workers=partial(readable_by_workers, space),
    )


def _for_infoxlm(space: Workspace[TlmOptions], tokenizer: FrozenTokenizer) -> tuple[TokenFormat, PairForm, int]:
    """The last is the number of pairs that --match asks for."""
    options = space.options
    layout = ItemLayout(
        bos=special_id(tokenizer, flag="bos_token", token=options.bos_token, own_id=tokenizer.cls_id, role="CLS"),
        eos=special_id(tokenizer, flag="eos_token", token=options.eos_token, own_id=tokenizer.sep_id, role="SEP"),
        dtype=dtype_for(tokenizer.vocab_size, unsigned=options.legacy),
        legacy_wrapping=(tokenizer.prefix_ids, tokenizer.suffix_ids) if options.legacy else None,
    )
    form = replace(InfoXlm().for_tokenizer(tokenizer, space.warnings), dtype=layout.dtype)
    is_xlco = options.layout == "xlco"
    directions = 2 if options.directions == "both" and not is_xlco else 1
    examples = examples_in(options.match, tokenizer)
    least_pairs = examples * XLCO_ITEMS_PER_EXAMPLE // 2 if is_xlco else -(-examples // directions)
    return form, PairForm(layout, is_xlco, directions, options.max_pos, options.max_length), least_pairs


def _steps(space: Workspace[TlmOptions]) -> list[Step]:
    options = space.options
    of_flags: list[Step] = [Excluded(within=evaluation_sets(space))] if options.exclude else []
    of_flags += [Ratio(max=options.max_ratio)] if options.max_ratio else []
    of_flags += [Duplicate()] if options.dedup else []
    function = FilteredPairs.of(options.filter, options.filter_version)
    return [*function, *chosen_steps(PAIR_STEPS, options.steps, of_flags)]


def _sources(
    space: Workspace[TlmOptions], by_source: dict[str, list[TextShard]], steps: list[Step]
) -> dict[str, SourceOfPairs]:
    edges, sources = offsets_of([len(shards) for shards in by_source.values()]).tolist(), {}
    learns = any(isinstance(step, Measure) and step.learns for step in steps)
    for (name, shards), (first, stop) in zip(by_source.items(), pairwise(edges), strict=True):
        languages = checked_languages(space, name, shards, steps)
        if space.options.layout == "translation" and languages != tuple(map(usual_code, space.options.languages)):
            raise InputError(
                f"The source `{name}` is not in the --languages, and --layout translation has one direction. "
                "Give it a run of its own, or name it otherwise and give its sides in that order."
            )
        sample = [shard.only for shard in some_rows(space, shards, _LEARNED_PAIRS)] if learns else []
        sources[name] = SourceOfPairs(range(first, stop), languages, sample)
    return sources


def shards_by_source(space: Workspace[TlmOptions]) -> dict[str, list[TextShard]]:
    options = space.options
    if patterns := options.input_pairs or options.input_tsv:
        return {UNNAMED_SOURCE: _files_of_pairs(space, patterns, options.columns)}
    if not options.sources:
        return {UNNAMED_SOURCE: _aligned_files(space, options.input_src, options.input_trg)}
    by_source = {}
    for name, entries in options.inputs_by_source.items():
        # Each SRC,TRG is opened by itself, so that one file can be a side of several language pairs.
        aligned = [_aligned_files(space, [paths[0]], [paths[1]]) for paths in entries if len(paths) == 2]
        patterns = [paths[0] for paths in entries if len(paths) == 1]
        paired = _files_of_pairs(space, patterns, options.columns_of(name)) if patterns else []
        by_source[name] = list(chain(*aligned, paired))
    return by_source


def _files_of_pairs(space: Workspace[TlmOptions], patterns: list[str], columns: list[str]) -> list[TextShard]:
    options = space.options
    remedy = "--columns NAME=A,B" if options.sources else "--input_pairs FILE --columns A B"
    keys_of_file = partial(_keys_of_file, remedy, not options.input_tsv, options.languages)
    shards = text_shards(space, patterns, Keys(tuple(columns), "--columns", "pair"), choose_keys=keys_of_file)
    for names in dict.fromkeys(shard.reader.keys.names for shard in shards):
        if names and not (columns or options.languages):
            space.warnings.append(
                f"Without --columns, `{names[0]}` was taken as the source and `{names[1]}` as the target."
            )
    return shards


def _keys_of_file(remedy: str, takes_languages: bool, languages: list[str], reader: Reader, source: Source) -> Keys:
    """Without --columns, a file must show which its two sides are."""
    if not reader.is_binary and suffix_of(source.name) in ("arrow", "parquet"):
        raise InputError(f"{source.name} is not valid Parquet or Arrow. Download it again.")
    if reader.keys.names or reader.knows_its_columns:
        return reader.keys
    own = reader.languages(source) if takes_languages else []
    if languages and takes_languages:
        by_code = {usual_code(name.rpartition(".")[2]): name for name in own}
        return replace(reader.keys, names=tuple(by_code.get(usual_code(code), code) for code in languages))
    if len(own) != 2:
        listed = f" Its languages are: {some_names(own)}." if own else ""
        raise InputError(
            f"{source.name} is {reader.format_of(source)}, not plain text. "
            f"Name its source and target with {remedy}.{listed}"
        )
    return replace(reader.keys, names=tuple(own))


def _aligned_files(space: Workspace[TlmOptions], *patterns: list[str]) -> list[TextShard]:
    """For a source and a target whose files are aligned line by line."""
    sources, targets = _paired_files(space, *patterns)
    remedy = (
        "Save each side as plain text with one sentence per line. "
        "If the file holds both sides, use --input_pairs FILE --columns A B."
    )
    texts = plain_texts(space, sources + targets, remedy)
    aligned = space.aligned(texts[: len(sources)], texts[len(sources) :], keep_blank=space.options.legacy)
    return [TextShard(both, PlainText(Keys((), "", "pair")), space.options.on_error == "skip") for both in aligned]


def _paired_files(space: Workspace[TlmOptions], *patterns: list[str]) -> tuple[list[InputFile], list[InputFile]]:
    """Both sides in sorted order, unless that would part files that the user listed side by side."""
    sources, targets = map(space.files, patterns)
    listed = [
        as_kept([file for pattern in side for file in space.inputs[pattern]], kept)
        for side, kept in zip(patterns, (sources, targets), strict=True)
    ]
    if len(listed[0]) == len(listed[1]):
        _refuse_two_partners(listed[0], listed[1])
        _refuse_two_partners(listed[1], listed[0])
    if len(sources) == len(targets):
        partner = dict(zip(dict.fromkeys(listed[0]), dict.fromkeys(listed[1]), strict=True))
        if (partners := [partner[source] for source in sources]) != targets:
            space.warnings.append("The two sides' file names sort differently, so files are paired as listed.")
            return sources, partners
    return sources, targets


def _refuse_two_partners(side: list[InputFile], other_side: list[InputFile]) -> None:
    partners: dict[InputFile, InputFile] = {}
    for file, partner in zip(side, other_side, strict=True):
        if partners.setdefault(file, partner) != partner:
            raise InputError(
                f"{file.name} is paired with both {partners[file].name} and {partner.name}, but a file is read "
                "only once. List it once, or make a copy of it for each partner."
            )


def evaluation_sets(space: Workspace[TlmOptions]) -> list[TextShard]:
    inputs = space.for_evaluation_sets().files(space.options.exclude)
    for file in inputs:
        if plain_name(file.name).lower().endswith(_STRUCTURED):
            raise InputError(
                f"--exclude {file.name}: --exclude compares whole lines, so a file in this format would exclude "
                "nothing. Save it with one sentence per line, or as TSV."
            )
    remedy = "As an --exclude file it would match nothing. Save it with one sentence per line, or as TSV."
    tables = [without_quotes(text, space.cache) for text in plain_texts(space, inputs, remedy)]
    space.warnings += [warning for _, warnings in tables for warning in warnings.values()]
    lines = PlainText(Keys((), "", "line"))
    return [
        TextShard((shard,), lines, skip=False)
        for shard in cut([table for table, _ in tables], space.options.shard_bytes)
    ]
