"""Opening the tlm flow's inputs, and cutting them into shards."""

from itertools import groupby
from typing import TypeAlias

from shardmill.errors import InputError
from shardmill.options.tlm import TlmOptions
from shardmill.runtime.flow.record_inputs import record_shards, texts_and_parquet
from shardmill.storage import files
from shardmill.storage.inputs import tsv
from shardmill.storage.inputs.cells import Columns
from shardmill.storage.inputs.fields import Fields
from shardmill.storage.inputs.finding import InputFile, as_kept
from shardmill.storage.inputs.keys import some_names
from shardmill.storage.inputs.record_files import Format
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.structured import format_of
from shardmill.storage.inputs.unpacking import plain_name
from shardmill.storage.workspace import Workspace
from shardmill.tlm.pair_files import own_columns, pair_format, pair_keys
from shardmill.tlm.sentences import Column, SideField

_STRUCTURED = (".csv", ".json", ".jsonl", ".parquet", ".sgm", ".tmx", ".xlsx", ".xml")
_TWO_COLUMNS = Fields(Columns((0, 1), width=2, counts_blank=True))

InputSide: TypeAlias = tuple[Shard, Column]


def input_sides(space: Workspace[TlmOptions]) -> list[InputSide]:
    """The source and then the target of each shard."""
    options = space.options
    if patterns := options.input_pairs or options.input_tsv:
        return sides_of_pairs(space, patterns, options.columns)
    return sides_of(space, options.input_src, options.input_trg)


def sides_of(space: Workspace[TlmOptions], source_patterns: list[str], target_patterns: list[str]) -> list[InputSide]:
    """For two sets of files that are aligned line by line."""
    sources, targets = _paired_files(space, source_patterns, target_patterns)
    remedy = (
        "Save each side as plain text with one sentence per line. "
        "If the file holds both sides, use --input_pairs FILE --columns A B."
    )
    texts = space.plain_texts(sources + targets, remedy)
    aligned = space.aligned(texts[: len(sources)], texts[len(sources) :], keep_blank=space.options.legacy)
    column = SideField(Fields("line"), 0, skip=True) if space.options.on_error == "skip" else None
    return [(shard, column) for both in aligned for shard in both]


def sides_of_pairs(space: Workspace[TlmOptions], patterns: list[str], columns: list[str]) -> list[InputSide]:
    """For files of any format that hold both sides."""
    options, skip = space.options, space.options.on_error == "skip"
    opened = texts_and_parquet(space, space.files(patterns))
    with_formats = zip(opened, files.in_threads(lambda each: pair_format(*each), opened), strict=True)
    sides: list[InputSide] = []
    for is_plain, alike in groupby(with_formats, lambda each: each[1] == "tsv" and not columns):
        if is_plain:
            tables = _unquoted(space, [source for (_, source), _ in alike])
            bodies = files.in_threads(tsv.without_header, tables)
            # The files of one data set are alike, so one of them speaks for all.
            headed = [body.name for body, table in zip(bodies, tables, strict=True) if body != table]
            space.warnings += [f"{name} has a header. It and any title above it were not read." for name in headed[:1]]
            shards = cut(bodies, options.shard_bytes)
            both: list[Column] = [SideField(_TWO_COLUMNS, side, skip) if skip else side for side in (0, 1)]
            sides += [(shard, column) for shard in shards for column in both]
        else:
            wanted = [(file, kind, pair_keys(columns or _own_columns(space, file, kind))) for (_, file), kind in alike]
            found = record_shards(space, wanted)
            sides += [(shard, SideField(fields, side, skip)) for shard, fields in found for side in (0, 1)]
    return sides


def _own_columns(space: Workspace[TlmOptions], source: Source, kind: Format) -> list[str]:
    own = [] if kind == "csv" or space.options.input_tsv else own_columns(source, kind)
    if len(own) != 2:
        languages = f" Its languages are: {some_names(own)}." if own else ""
        name = "Arrow" if source.was_arrow else format_of(kind != "parquet", source) or "JSONL"
        remedy = "--columns NAME=A,B" if space.options.sources else "--input_pairs FILE --columns A B"
        raise InputError(
            f"{source.name} is {name}, not plain text. Name its source and target with {remedy}.{languages}"
        )
    warning = f"Without --columns, `{own[0]}` was taken as the source and `{own[1]}` as the target."
    if warning not in space.warnings:
        space.warnings.append(warning)
    return own


def _unquoted(space: Workspace[TlmOptions], tables: list[Source]) -> list[Source]:
    for number, table in enumerate(tables):
        if b"\t" in table.head() and tsv.is_quoted(table):
            space.warnings.append(f"{table.name} uses spreadsheet-style quoting, which was removed.")
            tables[number] = tsv.unquoted(table, space.cache)
    return tables


def evaluation_sets(space: Workspace[TlmOptions]) -> list[Shard]:
    inputs = space.for_evaluation_sets().files(space.options.exclude)
    for file in inputs:
        if plain_name(file.name).lower().endswith(_STRUCTURED):
            raise InputError(
                f"--exclude {file.name}: --exclude compares whole lines, so a file in this format would exclude "
                "nothing. Save it with one sentence per line, or as TSV."
            )
    remedy = "As an --exclude file it would match nothing. Save it with one sentence per line, or as TSV."
    return cut(_unquoted(space, space.plain_texts(inputs, remedy)), space.options.shard_bytes)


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
