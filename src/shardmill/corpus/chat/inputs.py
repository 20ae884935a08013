"""Cutting files of conversations into shards. Parquet and Arrow are first copied into the cache as JSONL."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from shardmill.corpus.chat.messages import OTHER_FIELDS, without_nulls
from shardmill.corpus.documents import Kind
from shardmill.errors import InputError
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.flow.record_inputs import texts_and_parquet
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.fields import Fields
from shardmill.storage.inputs.json_fields import refuse_array
from shardmill.storage.inputs.keys import some_names, splits
from shardmill.storage.inputs.parquet import check_rows, opened
from shardmill.storage.inputs.record_files import RecordFile, cut_records
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.sources import Source, converted
from shardmill.storage.workspace import Workspace

_VERSION = 4
_BATCH_ROWS = 64
_WHOLE_LINE = Fields("line")


def conversation_shards(space: Workspace[CorpusOptions], patterns: list[str], key: str) -> list[tuple[Shard, Kind]]:
    filled = texts_and_parquet(space, space.files(patterns))
    opened_files = space.with_cache(partial(_as_jsonl, key), filled)
    return [(shard, "jsonl") for shard, _ in cut_records(opened_files, space.options.shard_bytes)]


def _as_jsonl(key: str, cache: Cache, file: tuple[bool, Source]) -> RecordFile:
    is_text, source = file
    if is_text:
        refuse_array(source)
        return RecordFile(source, _WHOLE_LINE)
    copy = converted(source, cache, f"conversations {_VERSION} {key}", partial(_write_jsonl, source, key))
    return RecordFile(copy, _WHOLE_LINE, unit="row")


def _write_jsonl(source: Source, key: str, target: Path) -> None:
    with target.open("wb") as stream:
        for row in _rows(source, key):
            stream.write(orjson.dumps(without_nulls(row), default=str, option=orjson.OPT_APPEND_NEWLINE))


def _rows(source: Source, key: str) -> Iterator[dict[str, Any]]:
    with opened(source) as file:
        names, count = file.schema_arrow.names, 0
        holders = {key, *(outer for outer, _ in splits(key))}
        if holders.isdisjoint(names):
            raise InputError(
                f"{source.name} has no column `{key}`. Its columns are: {some_names(names)}. "
                "Choose one with --chat_key."
            )
        columns = [name for name in names if name in (*holders, *OTHER_FIELDS)]
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            count += len(batch)
            yield from batch.to_pylist()
        check_rows(count, stated=file.metadata.num_rows)
