"""Parquet. A column of documents is read where it lies, by row group.

Nested fields, lists of sentences, pairs and conversations are copied first.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

from shardmill.errors import InputError
from shardmill.readers.text.base import (
    SENTENCE_SEPARATOR,
    SKIP,
    BrokenRecord,
    Faults,
    Keys,
    Opened,
    TextBatch,
    column_index,
    decoded,
    piece_at,
    some_names,
    splits,
)
from shardmill.readers.text.jsonl import TRANSLATION, without_nulls
from shardmill.readers.text.plain import valid_texts
from shardmill.readers.text.records import Numbered, RecordReader
from shardmill.readers.text.row_groups import (
    check_rows,
    is_text_type,
    opened,
    read_column,
    shards_of_groups,
    sized_groups,
)
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.shards import Piece, Shard
from shardmill.storage.inputs.sources import Source
from shardmill.storage.workspace import Workspace

_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 256
_BATCH_CONVERSATIONS = 64


class Parquet(RecordReader):
    """Parquet. Needs the `parquet` extra."""

    is_binary = True
    unit = "row"

    def recognises(self, source: Source) -> bool:
        head = source.head()
        # The magic is printable, so a text could begin with it too. What follows it in Parquet is not.
        return head.startswith(b"PAR1") and (head[4:5] < b" " or source.name.endswith(".parquet"))

    def first_record(self, source: Source) -> dict[str, Any]:
        with opened(source) as file:
            return next((dict(row) for batch in file.iter_batches(1) for row in batch.to_pylist()), {})

    def top_fields(self, source: Source) -> list[str]:
        with opened(source) as file:
            return list(file.schema_arrow.names)

    def languages(self, source: Source) -> list[str]:
        with opened(source) as file:
            return [name for name in _names(file.schema_arrow) if name.startswith(TRANSLATION)]

    def open(self, source: Source, cache: Cache) -> Opened:
        with opened(source) as file:
            is_column = any(each.name == self.keys.names[0] and is_text_type(each.type) for each in file.schema_arrow)
        is_read_in_place = is_column and self.keys.holds == "document" and not self.keys.with_fields
        return Opened(source, self, self.unit) if is_read_in_place else super().open(source, cache)

    def cut(self, space: Workspace[Any], sources: list[Source]) -> list[Shard]:
        size = space.options.shard_bytes
        return shards_of_groups(space.with_cache(partial(sized_groups, self.keys.names[0], size), sources), size)

    def read(self, shard: Shard, faults: Faults) -> TextBatch:
        texts, nulls = read_column(shard, self.keys.names[0])
        return valid_texts(texts, faults, nulls, _not_utf8)

    def where(self, shard: Shard, row: int) -> str:
        piece, number = piece_at(shard, row)
        return f"{piece.source.name}, {self.row_name(piece, number)}"

    def row_name(self, piece: Piece, row: int) -> str:
        group, rows_before = piece.copied_from or (piece.row_group, 0)
        return f"row {rows_before + row} of row group {group + 1}"

    def records(self, source: Source) -> Iterator[Numbered]:
        rows_of, row = _conversations if self.keys.holds == "conversation" else _texts, 0
        with opened(source) as file:
            for row, record in enumerate(rows_of(source, file, self.keys), 1):
                yield row, record
            check_rows(row, stated=file.metadata.num_rows)


def _conversations(source: Source, file: Any, keys: Keys) -> Iterator[dict[str, Any]]:
    (key, *others), names = keys.names, file.schema_arrow.names
    holders = {key, *(outer for outer, _ in splits(key))}
    if holders.isdisjoint(names):
        raise InputError(
            f"{source.name} has no column `{key}`. Its columns are: {some_names(names)}. Choose one with {keys.flag}."
        )
    wanted = {*holders, *others, *(outer for other in others for outer, _ in splits(other))}
    columns = [name for name in names if name in wanted]
    for batch in file.iter_batches(_BATCH_CONVERSATIONS, columns=columns, use_threads=False):
        yield from map(without_nulls, batch.to_pylist())


def _texts(source: Source, file: Any, keys: Keys) -> Iterator[dict[str, str] | BrokenRecord]:
    fields = [_text_field(source, file.schema_arrow, name, keys) for name in keys.names]
    columns = [".".join(field.path) for field in fields]
    others = [name for name in file.schema_arrow.names if keys.with_fields and name != fields[0].path[0]]
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        size = min(max(_BATCH_BYTES * group.num_rows // (group.total_byte_size + 1), 1), _BATCH_ROWS)
        for batch in file.iter_batches(size, row_groups=[number], columns=columns + others, use_threads=False):
            rest = batch.select(others).to_pylist() if others else repeat({})
            for more, *values in zip(rest, *(field.values(batch) for field in fields), strict=False):
                try:
                    yield more | {name: _text(name, value) for name, value in zip(keys.names, values, strict=True)}
                except BrokenRecord as fault:
                    yield fault


@dataclass(frozen=True)
class _Field:
    # A column, and then a field of each struct within it.
    path: tuple[str, ...]
    kind: Any
    # Where the path ends at a map, the key to look up.
    map_key: str | None = None

    def values(self, batch: Any) -> list[Any]:
        import pyarrow.compute

        values = batch[self.path[0]]
        for name in self.path[1:]:
            values = pyarrow.compute.struct_field(values, [values.type.get_field_index(name)])
        if self.map_key is not None:
            values = pyarrow.compute.map_lookup(values, pyarrow.scalar(self.map_key, values.type.key_type), "first")
        # As bytes, so that bad UTF-8 is one row's fault.
        binary = pyarrow.large_binary()
        return list(values.cast(binary if is_text_type(self.kind) else pyarrow.large_list(binary)).to_pylist())


def _text(name: str, value: bytes | list[bytes] | None) -> str:
    if value is None or (isinstance(value, list) and None in value):
        raise BrokenRecord("no_text", f"`{name}` {'is' if value is None else 'holds a'} null. {SKIP}")
    return decoded(SENTENCE_SEPARATOR.encode().join(value) if isinstance(value, list) else value, _not_utf8)


def _not_utf8(byte: int) -> str:
    """--encoding does not apply to Parquet or Arrow."""
    return f"byte 0x{byte:02x} is not UTF-8. {SKIP}"


def _text_field(source: Source, schema: Any, name: str, keys: Keys) -> _Field:
    field, index = _find(schema, name), column_index(name)
    if field is None and index is not None and index < len(schema):
        field = _find(schema, schema.names[index])
    names = some_names(_names(schema))
    if field is None:
        raise InputError(f"{source.name} has no column `{name}`. Its columns are: {names}. Choose with {keys.flag}.")
    is_list = str(field.kind).startswith(("list<", "large_list<", "fixed_size_list<"))
    if not is_text_type(field.kind.value_type if is_list and keys.holds == "document" else field.kind):
        raise InputError(
            f"{source.name}: column `{name}` holds {field.kind}, not text. Its columns are: {names}. "
            f"Choose another with {keys.flag}."
        )
    return field


def _find(fields: Any, key: str, above: tuple[str, ...] = ()) -> _Field | None:
    kinds = {field.name: field.type for field in fields}
    if key in kinds:
        return _Field((*above, key), kinds[key])
    for outer, inner in splits(key):
        kind = kinds.get(outer)
        if str(kind).startswith("struct<") and (found := _find(kind, inner, (*above, outer))):
            return found
        if str(kind).startswith("map<") and is_text_type(kinds[outer].key_type):
            return _Field((*above, outer), kinds[outer].item_type, map_key=inner)
    return None


def _names(fields: Any) -> Iterator[str]:
    for field in fields:
        if str(field.type).startswith("struct<"):
            yield from (f"{field.name}.{inner}" for inner in _names(field.type))
        else:
            yield field.name
