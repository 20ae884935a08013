"""Opening the tlm flow's inputs, and cutting them into shards."""

from typing import TypeAlias

from shardmill.errors import InputError
from shardmill.options.tlm import TlmOptions
from shardmill.runtime.flow.plan import Workspace
from shardmill.storage.inputs import tsv
from shardmill.storage.inputs.compression import plain_name
from shardmill.storage.inputs.patterns import InputFile, as_kept
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.inputs.sources import Source

_STRUCTURED = (".csv", ".json", ".jsonl", ".parquet", ".sgm", ".tmx", ".xlsx", ".xml")

# A shard, and the column to read where it holds both sides.
InputSide: TypeAlias = tuple[Shard, int | None]


def input_sides(space: Workspace[TlmOptions]) -> list[InputSide]:
    """The source and then the target of each shard."""
    options = space.options
    if options.input_tsv:
        return sides_of_pairs(space, options.input_tsv)
    return sides_of(space, options.input_src, options.input_trg)


def sides_of(space: Workspace[TlmOptions], source_patterns: list[str], target_patterns: list[str]) -> list[InputSide]:
    """For two sets of files that are aligned line by line."""
    sources, targets = _paired_files(space, source_patterns, target_patterns)
    texts = space.plain_texts(sources + targets, "Save each side as a sentence a line.")
    aligned = space.aligned(texts[: len(sources)], texts[len(sources) :], keep_blank=space.options.legacy)
    return [(shard, None) for both in aligned for shard in both]


def sides_of_pairs(space: Workspace[TlmOptions], patterns: list[str]) -> list[InputSide]:
    """For files that hold both sides."""
    remedy = "Save each pair as a line: the source, a tab, and the target."
    shards = cut(_tables(space, space.files(patterns), remedy), space.options.shard_bytes)
    return [(shard, column) for shard in shards for column in (0, 1)]


def _tables(space: Workspace[TlmOptions], inputs: list[InputFile], remedy: str) -> list[Source]:
    tables = space.plain_texts(inputs, remedy)
    for number, table in enumerate(tables):
        if b"\t" in table.head() and tsv.is_quoted(table):
            space.warnings.append(f"{table.name} is quoted as a spreadsheet saves it, so the quoting was removed.")
            tables[number] = tsv.unquoted(table, space.cache)
    return tables


def evaluation_sets(space: Workspace[TlmOptions]) -> list[Shard]:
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
                f"{file.name} is listed beside both {partners[file].name} and {partner.name}, but a file is read "
                "only once. List it once, or make a copy of it for each partner."
            )
