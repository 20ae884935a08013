"""What the tlm flow settles before its first task."""

from dataclasses import dataclass, field

from shardmill.datasets.dropped import listing_pattern
from shardmill.datasets.tokenizer_plan import (
    fits_fairseq,
    no_dictionary_warning,
    resolved_tokenizer,
    special_id,
    unknown_id,
    within_reach,
)
from shardmill.errors import InputError
from shardmill.formats.indexed import dtype_for
from shardmill.options.tlm import TlmOptions
from shardmill.runtime.flow.plan import Plan, Workspace
from shardmill.storage.inputs import tsv
from shardmill.storage.inputs.compression import plain_name
from shardmill.storage.inputs.line_map import LineMap, Span
from shardmill.storage.inputs.patterns import InputFile, as_kept
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.inputs.sources import Source
from shardmill.storage.publishing.output import Claim
from shardmill.text.frozen import FrozenTokenizer
from shardmill.tlm.pairing import ItemLayout
from shardmill.tlm.pairs import PairRules

_STRUCTURED = (".csv", ".json", ".jsonl", ".parquet", ".sgm", ".tmx", ".xlsx", ".xml")


@dataclass(frozen=True)
class TlmPlan(Plan):
    # The source and then the target of each shard, with its column where the input is TSV.
    sides: list[tuple[Shard, int | None]]
    tokenizer: FrozenTokenizer
    rules: PairRules
    excluded: list[Shard]
    # The reasons of the filters that `pair` applies.
    filters: list[str]
    has_dictionary: bool
    # The reasons whose dropped pairs are listed in a file.
    listed_reasons: list[str] = field(default_factory=list)
    # For each pass over the pairs, whether the target comes first.
    reversals: tuple[bool, ...] = (False, True)

    def lines_by_side(self, lines: LineMap) -> tuple[list[list[Span]], list[list[Span]]]:
        """The lines of every shard's source, and those of every shard's target."""
        found = [lines.spans(shard) for shard, _ in self.sides]
        return found[::2], found[1::2]

    def spans(self, lines: LineMap) -> list[list[list[Span]]]:
        """The lines of each shard's source and target."""
        return [list(both) for both in zip(*self.lines_by_side(lines), strict=True)]


def plan_tlm(space: Workspace[TlmOptions]) -> TlmPlan:
    options = space.options
    sides = _sides(space)
    tokenizer = resolved_tokenizer(space, options.model_name)
    layout = ItemLayout(
        bos=special_id(tokenizer, flag="bos_token", token=options.bos_token, own_id=tokenizer.cls_id, role="CLS"),
        eos=special_id(tokenizer, flag="eos_token", token=options.eos_token, own_id=tokenizer.sep_id, role="SEP"),
        dtype=dtype_for(tokenizer.vocab_size, unsigned=options.legacy),
        legacy_wrapping=(tokenizer.prefix_ids, tokenizer.suffix_ids) if options.legacy else None,
    )
    has_dictionary = fits_fairseq(tokenizer)
    if not has_dictionary:
        space.warnings.append(no_dictionary_warning(tokenizer))
    excluded = _evaluation_sets(space) if options.exclude else []
    filters = [reason for reason, is_on in (("excluded", excluded), ("ratio", options.max_ratio)) if is_on]
    listed_reasons = [*filters, "duplicate"] if options.dedup else filters
    writes = r"train\.0\.(bin|idx)" + (r"|dict\.txt" if has_dictionary else "") + listing_pattern(listed_reasons)
    return TlmPlan(
        claim=Claim(writes),
        width=len(sides),
        sides=sides,
        tokenizer=within_reach(space, tokenizer),
        rules=PairRules(layout, unknown_id(tokenizer), options.max_ratio),
        excluded=excluded,
        filters=filters,
        has_dictionary=has_dictionary,
        listed_reasons=listed_reasons,
        reversals=(False, True) if options.directions == "both" else (False,),
    )


def _sides(space: Workspace[TlmOptions]) -> list[tuple[Shard, int | None]]:
    options = space.options
    if options.input_tsv:
        remedy = "Save each pair as a line: the source, a tab, and the target."
        shards = cut(_tables(space, space.files(options.input_tsv), remedy), options.shard_bytes)
        return [(shard, column) for shard in shards for column in (0, 1)]
    sources, targets = _paired_files(space)
    texts = space.plain_texts(sources + targets, "Save each side as a sentence a line.")
    aligned = space.aligned(texts[: len(sources)], texts[len(sources) :], keep_blank=options.legacy)
    return [(shard, None) for both in aligned for shard in both]


def _tables(space: Workspace[TlmOptions], inputs: list[InputFile], remedy: str) -> list[Source]:
    tables = space.plain_texts(inputs, remedy)
    for number, table in enumerate(tables):
        if b"\t" in table.head() and tsv.is_quoted(table):
            space.warnings.append(f"{table.name} is quoted as a spreadsheet saves it, so the quoting was removed.")
            tables[number] = tsv.unquoted(table, space.cache)
    return tables


def _evaluation_sets(space: Workspace[TlmOptions]) -> list[Shard]:
    # Text that is only to be excluded may come from any split.
    inputs = space.files(space.options.exclude, is_one_set=False)
    for file in inputs:
        if plain_name(file.name).lower().endswith(_STRUCTURED):
            raise InputError(
                f"--exclude {file.name}: no line of such a file is a sentence, so it would exclude nothing. "
                "Save it as a sentence a line, or as TSV."
            )
    remedy = "As --exclude it would match nothing. Save it as a sentence a line, or as TSV."
    return cut(_tables(space, inputs, remedy), space.options.shard_bytes)


def _paired_files(space: Workspace[TlmOptions]) -> tuple[list[InputFile], list[InputFile]]:
    """Both sides in sorted order, unless that would part files that the user listed side by side."""
    patterns = space.options.input_src, space.options.input_trg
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
                f"{file.name} is listed beside both {partners[file].name} and {partner.name}, but a file is read "
                "only once. List it once, or make a copy of it for each partner."
            )
