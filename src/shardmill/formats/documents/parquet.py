"""Records as Parquet. All files have the same columns, as the datasets library needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import orjson

from shardmill.errors import require_pyarrow
from shardmill.formats.documents.jsonl import RecordSet
from shardmill.formats.tokens.base import Items, TokenFormat
from shardmill.options.corpus import CorpusOptions

# nanochat's own size.
_ROWS_PER_GROUP = 1024
# The type of a column whose values fit no one type of Arrow's. They are written as JSON.
_JSON = "json"


@dataclass(frozen=True)
class Parquet(TokenFormat):
    """train/*.parquet, with a row per document. It needs the `parquet` extra."""

    suffix = ".parquet"
    joins_parts = False

    # Each column's name and type, as `types_in` gives them.
    columns: tuple[tuple[str, str], ...] = ()

    def check(self, options: CorpusOptions, warnings: list[str]) -> None:
        require_pyarrow("--format parquet needs pyarrow.")

    def with_columns(self, of_shards: Iterable[dict[str, str]]) -> Self:
        import pyarrow

        found: dict[str, list[str]] = {}
        for types in of_shards:
            for name, kind in types.items():
                found.setdefault(name, []).append(kind)
        columns = dict.fromkeys(found, _JSON)
        for name, kinds in found.items():
            if _JSON not in kinds:
                try:
                    joined = pyarrow.unify_schemas(
                        list(map(_schema, dict.fromkeys(kinds))), promote_options="permissive"
                    )
                except pyarrow.ArrowException:
                    continue
                # Parquet cannot store an object that has no fields.
                columns[name] = _JSON if "struct<>" in str(joined.types[0]) else _spelt(joined.types[0])
        return replace(self, columns=tuple(columns.items()))

    def write(self, stream: IO[bytes], items: Items) -> None:
        import pyarrow.parquet

        records, columns = list(map(orjson.loads, items.ids.values.tobytes().splitlines())), {}
        for name, kind in self.columns:
            values = [record.get(name) for record in records]
            if kind == _JSON:
                values = [
                    each if each is None or isinstance(each, str) else orjson.dumps(each).decode() for each in values
                ]
            columns[name] = pyarrow.array(values, pyarrow.string() if kind == _JSON else _schema(kind).types[0])
        pyarrow.parquet.write_table(pyarrow.table(columns), stream, row_group_size=_ROWS_PER_GROUP, compression="zstd")

    def open(self, urls: Sequence[str]) -> RecordSet:
        require_pyarrow(f"{urls[0]} is Parquet.")
        return RecordSet(_records, urls)


def types_in(lines: bytes) -> dict[str, str]:
    """The type of each field of some records."""
    import pyarrow

    records, types = list(map(orjson.loads, lines.splitlines())), {}
    for name in dict.fromkeys(name for record in records for name in record):
        try:
            types[name] = _spelt(pyarrow.array([record.get(name) for record in records]).type)
        except (pyarrow.ArrowException, OverflowError):
            types[name] = _JSON
    return types


def _spelt(kind: Any) -> str:
    import pyarrow

    return str(pyarrow.schema([("column", kind)]).serialize().to_pybytes().hex())


def _schema(spelt: str) -> Any:
    import pyarrow.ipc

    return pyarrow.ipc.read_schema(pyarrow.py_buffer(bytes.fromhex(spelt)))


def _records(stream: IO[bytes]) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    for batch in pyarrow.parquet.ParquetFile(stream).iter_batches(_ROWS_PER_GROUP, use_threads=False):
        yield from batch.to_pylist()
