"""What the tlm flow settles before its first task."""

from dataclasses import dataclass

from shardmill.errors import InputError
from shardmill.formats.indexed import dtype_for
from shardmill.options.tlm import TlmOptions
from shardmill.runtime.flow.plan import Plan, Workspace
from shardmill.storage.inputs import tsv
from shardmill.storage.inputs.compression import plain_name
from shardmill.storage.inputs.line_map import LineMap, Span
from shardmill.storage.inputs.patterns import InputFile
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.inputs.sources import Source
from shardmill.storage.publishing.output import Claim
from shardmill.tasks.dropped import listing_pattern
from shardmill.tasks.findings import unknown_id
from shardmill.tasks.tlm.stages import PairRules
from shardmill.tasks.tokenizer_plan import fits_fairseq, no_dictionary_warning, special_id, within_reach
from shardmill.text.frozen import FrozenTokenizer, freeze
from shardmill.text.pairing import ItemLayout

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

    def spans(self, lines: LineMap) -> list[list[list[Span]]]:
        """The lines of each shard's source and target."""
        found = [lines.spans(shard) for shard, _ in self.sides]
        return [found[first : first + 2] for first in range(0, len(found), 2)]


def plan_tlm(space: Workspace[TlmOptions]) -> TlmPlan:
    options = space.options
    sides: list[tuple[Shard, int | None]]
    if options.input_tsv:
        shards = cut(_tables(space, options.input_tsv), options.shard_bytes)
        sides = [(shard, column) for shard in shards for column in (0, 1)]
    else:
        sources, targets = _paired_files(space)
        texts = space.texts(sources + targets)
        aligned = space.aligned(texts[: len(sources)], texts[len(sources) :], keep_blank=options.legacy)
        sides = [(shard, None) for both in aligned for shard in both]

    tokenizer = freeze(options.model_name)
    layout = ItemLayout(
        bos=special_id(tokenizer, "bos_token", options.bos_token, tokenizer.cls_id, "CLS"),
        eos=special_id(tokenizer, "eos_token", options.eos_token, tokenizer.sep_id, "SEP"),
        dtype=dtype_for(tokenizer.vocab_size, unsigned=options.legacy),
        legacy_wrapping=(tokenizer.prefix_ids, tokenizer.suffix_ids) if options.legacy else None,
    )
    has_dictionary = fits_fairseq(tokenizer)
    if not has_dictionary:
        space.warnings.append(no_dictionary_warning(tokenizer))
    rules = PairRules(layout, unknown_id(tokenizer), options.max_ratio)
    excluded = _evaluation_sets(space) if options.exclude else []
    filters = ["excluded"] * bool(excluded) + ["ratio"] * bool(options.max_ratio)
    listed = listing_pattern(filters + ["duplicate"] * options.dedup)
    claim = Claim(r"train\.0\.(bin|idx)" + r"|dict\.txt" * has_dictionary + listed)
    return TlmPlan(claim, len(sides), sides, within_reach(space, tokenizer), rules, excluded, filters, has_dictionary)


def _tables(space: Workspace[TlmOptions], patterns: list[str]) -> list[Source]:
    tables = space.texts(space.files(patterns))
    for number, table in enumerate(tables):
        if b"\t" in table.head() and tsv.is_quoted(table):
            space.warnings.append(f"{table.name} is quoted as a spreadsheet saves it, so the quoting was removed.")
            tables[number] = tsv.unquoted(table, space.cache)
    return tables


def _evaluation_sets(space: Workspace[TlmOptions]) -> list[Shard]:
    for file in space.files(space.options.exclude):
        if plain_name(file.name).lower().endswith(_STRUCTURED):
            raise InputError(
                f"--exclude {file.name}: no line of such a file is a sentence, so it would exclude nothing. "
                "Save it as a sentence a line, or as TSV."
            )
    return cut(_tables(space, space.options.exclude), space.options.shard_bytes)


def _paired_files(space: Workspace[TlmOptions]) -> tuple[list[InputFile], list[InputFile]]:
    """Both sides in sorted order, unless that would part files that the user listed side by side."""
    patterns = space.options.input_src, space.options.input_trg
    sources, targets = map(space.files, patterns)
    listed = [[file for pattern in side for file in space.inputs[pattern]] for side in patterns]
    if len(listed[0]) == len(listed[1]) == len(sources) == len(targets):
        partner = dict(zip(*listed, strict=True))
        if (partners := [partner[source] for source in sources]) != targets:
            space.warnings.append("The two sides' file names sort differently, so files are paired as listed.")
            return sources, partners
    return sources, targets
