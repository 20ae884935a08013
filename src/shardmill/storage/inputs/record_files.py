"""Files of records, made ready to be cut at line ends. Only what cannot be read in place is copied into the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Literal

from shardmill.errors import InputError
from shardmill.storage.cache import Cache
from shardmill.storage.inputs import arrow, tmx
from shardmill.storage.inputs.extracts import SharedLine, extract
from shardmill.storage.inputs.fields import Fields
from shardmill.storage.inputs.finding import InputFile
from shardmill.storage.inputs.json_fields import refuse_array
from shardmill.storage.inputs.keys import Keys
from shardmill.storage.inputs.parquet_fields import parquet_records
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.inputs.sources import Source, as_text, open_source
from shardmill.storage.inputs.structured import could_be_text
from shardmill.storage.inputs.tables import table_of

Format = Literal["jsonl", "csv", "tsv", "tmx", "parquet"]
_EXTRACT = Fields("extract")


@dataclass(frozen=True)
class RecordFile:
    source: Source
    fields: Fields
    # What a record's number counts in the user's file.
    unit: str = "line"
    warnings: list[str] = field(default_factory=list)


def open_text_or_parquet(fallback_encoding: str, cache: Cache, file: InputFile) -> tuple[bool, Source]:
    """Whether it is text, and its content. Arrow comes as Parquet."""
    is_text, source = open_source(could_be_text, fallback_encoding, cache, file)
    if is_text:
        # XML may name its own encoding.
        declared = tmx.declared_encoding(source)
        return True, source if declared == "utf-8" else as_text(source, declared, cache)
    return False, arrow.as_parquet(source, cache) if arrow.is_arrow(source) else source


def open_records(cache: Cache, wanted: tuple[Source, Format, Keys]) -> RecordFile:
    source, kind, keys = wanted
    if kind == "jsonl":
        refuse_array(source)
        return RecordFile(source, Fields(keys))
    if kind == "parquet":
        return RecordFile(extract(source, cache, keys, partial(parquet_records, source, keys)), _EXTRACT, "row")
    if kind == "tmx":
        return _open_tmx(source, keys, cache)
    table = table_of(source, keys, usual_delimiter="\t" if kind == "tsv" else ",")
    if not table.dialect.is_quoted:
        return RecordFile(table.below_header(source), Fields(table.columns), warnings=table.warnings)
    settings = table.dialect, table.columns, table.header_line
    return RecordFile(
        extract(source, cache, settings, partial(table.records, source)), _EXTRACT, "line", table.warnings
    )


def _open_tmx(source: Source, keys: Keys, cache: Cache) -> RecordFile:
    def numbered_by(unit: str) -> RecordFile:
        records = partial(tmx.tmx_records, source, keys, by_line=unit == "line")
        return RecordFile(extract(source, cache, (keys, unit), records), _EXTRACT, unit)

    try:
        return numbered_by("line")
    except SharedLine:
        return numbered_by("unit")


def cut_records(opened: Sequence[RecordFile], shard_size: int) -> list[tuple[Shard, Fields]]:
    """Neighbouring files share a shard only if they are read in the same way."""
    hollow = [file.source for file in opened if file.source.start >= file.source.stop]
    for source in hollow:
        if source.file.named or len(hollow) == len(opened):
            raise InputError(f"{source.name} has no rows.")
    filled = (file for file in opened if file.source.start < file.source.stop)
    return [
        (replace(shard, unit=unit), fields)
        for (fields, unit), alike in groupby(filled, lambda file: (file.fields, file.unit))
        for shard in cut([file.source for file in alike], shard_size)
    ]
