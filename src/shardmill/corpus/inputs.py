"""Opening the corpus flow's inputs, and cutting them into shards."""

from itertools import groupby
from typing import Literal

from shardmill.corpus.documents import Kind, text_keys
from shardmill.errors import InputError
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.flow.record_inputs import record_shards, texts_and_parquet
from shardmill.storage import files
from shardmill.storage.inputs import json_fields
from shardmill.storage.inputs.parquet_fields import is_text_column
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.structured import is_xml
from shardmill.storage.inputs.unpacking import suffix_of
from shardmill.storage.workspace import Workspace

TextKind = Literal["jsonl", "text", "csv", "tsv"]
# `column` is Parquet whose text is a column by itself, which is read in place.
_FileKind = TextKind | Literal["parquet", "column"]
_TABLES: tuple[TextKind, ...] = ("csv", "tsv")


def document_shards(space: Workspace[CorpusOptions], patterns: list[str], key: str) -> list[tuple[Shard, Kind]]:
    options = space.options

    def with_kind(opened: tuple[bool, Source]) -> tuple[Source, _FileKind]:
        is_text, source = opened
        if is_text:
            return source, kind_of(source, options.input_format)
        return source, "column" if is_text_column(source, key) else "parquet"

    filled = files.in_threads(with_kind, texts_and_parquet(space, space.files(patterns)))
    plain = [source.name for source, kind in filled if kind == "text"]
    if 0 < len(plain) < len(filled):
        space.warnings.append(
            f"{len(plain)} of the files, such as {plain[0]}, are read as plain text, with one document per line."
        )
    shards: list[tuple[Shard, Kind]] = []
    for kind, of_one_kind in groupby(filled, lambda pair: pair[1]):
        sources = [source for source, _ in of_one_kind]
        if kind == "column":
            shards += [(shard, "parquet") for shard in space.parquet(sources, key)]
        elif kind == "jsonl" or kind == "text":
            shards += [(shard, kind) for shard in cut(sources, options.shard_bytes)]
        else:
            shards += record_shards(space, [(source, kind, text_keys(key)) for source in sources])
    return shards


def kind_of(source: Source, chosen: str) -> TextKind:
    """For a file of text. A wrong guess would silently tokenize markup, so a doubtful file is refused."""
    if chosen == "text":
        return "text"
    suffix, head = suffix_of(source.name), source.head().lstrip()
    opens_record = head.startswith(b"{") and head[1:].lstrip().startswith(b'"')
    opens_array = head.startswith(b"[") and head[1:].lstrip().startswith(b"{")
    if chosen not in _TABLES and (chosen == "jsonl" or suffix in json_fields.SUFFIXES or opens_record or opens_array):
        json_fields.refuse_array(source)
        return "jsonl"
    if suffix in ("arrow", "parquet") and chosen == "auto":
        raise InputError(
            f"{source.name} is not JSONL, valid Parquet, Arrow or plain text. To take each line as a document, "
            "pass --input_format text."
        )
    table = next((kind for kind in _TABLES if kind == (suffix if chosen == "auto" else chosen)), None)
    if not table and is_xml(source):
        raise InputError(
            f"{source.name} is XML, so each line would be a document, tags included. Extract the text first, "
            "or pass --input_format text if you want the markup."
        )
    return table or "text"
