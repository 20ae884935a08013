"""Fields of Parquet that are more than one column of text: nested ones, lists of sentences, and pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardmill.errors import InputError
from shardmill.storage.inputs.broken import SKIP, BrokenRecord, decoded, not_utf8_in_binary
from shardmill.storage.inputs.extracts import Numbered
from shardmill.storage.inputs.keys import SENTENCE_SEPARATOR, Keys, column_index, some_names, splits
from shardmill.storage.inputs.parquet import check_rows, is_text_type, opened
from shardmill.storage.inputs.sources import Source

_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 256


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


def is_text_column(source: Source, name: str) -> bool:
    with opened(source) as file:
        return any(field.name == name and is_text_type(field.type) for field in file.schema_arrow)


def field_names(source: Source) -> list[str]:
    with opened(source) as file:
        return list(_names(file.schema_arrow))


def parquet_records(source: Source, keys: Keys) -> Iterator[Numbered]:
    with opened(source) as file:
        fields = [_text_field(source, file.schema_arrow, name, keys) for name in keys.names]
        columns, row = [".".join(field.path) for field in fields], 0
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            size = min(max(_BATCH_BYTES * group.num_rows // (group.total_byte_size + 1), 1), _BATCH_ROWS)
            for batch in file.iter_batches(size, row_groups=[number], columns=columns, use_threads=False):
                for values in zip(*(field.values(batch) for field in fields), strict=True):
                    row += 1
                    try:
                        yield row, list(map(_text, keys.names, values))
                    except BrokenRecord as fault:
                        yield row, fault
        check_rows(row, stated=file.metadata.num_rows)


def _text(name: str, value: bytes | list[bytes] | None) -> str:
    if value is None or (isinstance(value, list) and None in value):
        raise BrokenRecord("no_text", f"`{name}` {'is' if value is None else 'holds a'} null. {SKIP}")
    return decoded(SENTENCE_SEPARATOR.encode().join(value) if isinstance(value, list) else value, not_utf8_in_binary)


def _text_field(source: Source, schema: Any, name: str, keys: Keys) -> _Field:
    field, index = _find(schema, name), column_index(name)
    if field is None and index is not None and index < len(schema):
        field = _find(schema, schema.names[index])
    names = some_names(_names(schema))
    if field is None:
        raise InputError(f"{source.name} has no column `{name}`. Its columns are: {names}. Choose with {keys.flag}.")
    is_list = str(field.kind).startswith(("list<", "large_list<", "fixed_size_list<"))
    if not is_text_type(field.kind.value_type if is_list and keys.joins_lists else field.kind):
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
