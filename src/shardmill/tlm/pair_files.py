"""Files that hold both sides of each pair in named or numbered columns."""

from itertools import islice

from shardmill.errors import InputError
from shardmill.storage.inputs import json_fields, parquet_fields, tmx
from shardmill.storage.inputs.broken import BrokenRecord
from shardmill.storage.inputs.keys import Keys
from shardmill.storage.inputs.record_files import Format
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.structured import format_of
from shardmill.storage.inputs.unpacking import suffix_of

_FORMATS: dict[str | None, Format] = {
    "JSON": "jsonl",
    "JSONL": "jsonl",
    "XML": "tmx",
    "CSV (judging by its name)": "csv",
}
# The field that holds the languages in the Hugging Face Hub's parallel corpora.
_TRANSLATION = "translation."
_SAMPLE_UNITS = 1000


def pair_format(is_text: bool, source: Source) -> Format:
    if not is_text:
        return "parquet"
    suffix = suffix_of(source.name)
    if suffix in ("arrow", "parquet"):
        raise InputError(f"{source.name} is not valid Parquet or Arrow. Download it again.")
    return _FORMATS.get(format_of(is_text, source), "jsonl" if suffix in json_fields.SUFFIXES else "tsv")


def pair_keys(columns: list[str]) -> Keys:
    return Keys(tuple(columns), "--columns")


def own_columns(source: Source, kind: Format) -> list[str]:
    """The languages that a file names for itself, in its own order."""
    if kind == "tmx":
        units = islice(tmx.units_of(source), _SAMPLE_UNITS)
        return list(dict.fromkeys(language for unit in units for language in unit.languages()))
    names = parquet_fields.field_names(source) if kind == "parquet" else _first_fields(source)
    return [name for name in names if name.startswith(_TRANSLATION)]


def _first_fields(source: Source) -> list[str]:
    try:
        record = json_fields.json_record(source.read(source.start, source.line_end(source.start)))
    except BrokenRecord:
        return []
    return list(json_fields.field_names(record or {}))
