"""Cutting files of conversations into shards. Parquet is first copied into the cache as JSONL, a row per line."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from shardmill.corpus.chat.messages import SYSTEM_KEY, TOOLS_KEY
from shardmill.corpus.documents import Kind
from shardmill.errors import InputError
from shardmill.options.corpus import CorpusOptions
from shardmill.runtime.flow.plan import Workspace
from shardmill.storage.cache.results import Cache
from shardmill.storage.inputs.json_fields import refuse_array
from shardmill.storage.inputs.parquet import check_rows, is_parquet, opened
from shardmill.storage.inputs.shards import Shard, cut
from shardmill.storage.inputs.sources import Source, converted

_VERSION = 1
_BATCH_ROWS = 64


def conversation_shards(space: Workspace[CorpusOptions], patterns: list[str]) -> list[tuple[Shard, Kind]]:
    opened_files = space.sources(space.files(patterns), is_text=lambda source: not is_parquet(source))
    filled = [(is_text, source) for is_text, source in opened_files if source.stop > source.start]
    sources = space.with_cache(partial(_as_jsonl, space.options.chat_key), filled)
    with_rows = [source for source in sources if source.size]
    return [(shard, "jsonl") for shard in cut(with_rows, space.options.shard_bytes)]


def _as_jsonl(key: str, cache: Cache, file: tuple[bool, Source]) -> Source:
    is_text, source = file
    if not is_text:
        return converted(source, cache, f"conversations {_VERSION} {key}", partial(_write_jsonl, source, key))
    refuse_array(source)
    return source


def _write_jsonl(source: Source, key: str, target: Path) -> None:
    with target.open("wb") as stream:
        for row in _rows(source, key):
            stream.write(orjson.dumps(_without_nulls(row), default=str, option=orjson.OPT_APPEND_NEWLINE))


def _rows(source: Source, key: str) -> Iterator[dict[str, Any]]:
    with opened(source) as file:
        names, count = file.schema_arrow.names, 0
        column = key if key in names else key.partition(".")[0]
        if column not in names:
            raise InputError(
                f"{source.name} has no column `{column}`. Its columns are: {', '.join(names)}. "
                "Choose one with --chat_key."
            )
        columns = [name for name in names if name in (column, TOOLS_KEY, SYSTEM_KEY)]
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            count += len(batch)
            yield from batch.to_pylist()
        check_rows(count, stated=file.metadata.num_rows)


def _without_nulls(value: Any) -> Any:
    """A column gives each object every field that any has. Templates would write the absent ones as null."""
    if isinstance(value, dict):
        return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
