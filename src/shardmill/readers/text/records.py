"""The base of the readers whose files cannot be cut at line ends. They copy the wanted fields into the cache, once.

The copy is JSONL. A record that starts on line N of the file, or is its row N, stands on line N of the copy, and the
lines between are blank. So a copy is cut, read and traced like any JSONL file. A broken record is an array there.
"""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import orjson

from shardmill.ragged import Array
from shardmill.readers.text.base import SKIP, BrokenRecord, Fields, Opened, Reader
from shardmill.readers.text.jsonl import Jsonl
from shardmill.storage.cache import Cache, key_of
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.sources import Source, converted

_VERSION = 3

# A record's line or row, counted from 1, and its fields.
Numbered = tuple[int, dict[str, Any] | BrokenRecord]


class RecordReader(Reader):
    # What the numbers of `records` count.
    unit: ClassVar[str] = "line"
    # If two records start on one line, messages count records instead, and call them this.
    record_name: ClassVar[str] = "record"

    def records(self, source: Source) -> Iterable[Numbered]:
        """Each record in order, as JSON values by field. `source.stream()` opens the file.

        The result is cached by the file's content, and not by its name. It needs only the fields in `self.keys.names`,
        unless `self.keys.with_fields` is set.
        """
        raise NotImplementedError

    def open(self, source: Source, cache: Cache) -> Opened:
        def by_count() -> Iterable[Numbered]:
            return enumerate((record for _, record in self.records(source)), 1)

        try:
            return self.copied(source, cache, self.unit, partial(self.records, source))
        except _SharedLine:
            return self.copied(source, cache, self.record_name, by_count)

    def copied(self, source: Source, cache: Cache, unit: str, records: Callable[[], Iterable[Numbered]]) -> Opened:
        def write(target: Path) -> None:
            lines = 0
            with target.open("wb") as stream:
                for number, record in records():
                    if number <= lines:
                        raise _SharedLine
                    stream.write(b"\n" * (number - lines - 1) + line_of(record))
                    lines = number

        copy = converted(source, cache, f"records {key_of(_VERSION, self, unit)}", write)
        return Opened(copy, Copy(self.keys), unit)


class _SharedLine(Exception):
    """Two records start on one line."""


def line_of(record: Fields | BrokenRecord) -> bytes:
    entry = record if isinstance(record, dict) else [record.reason, str(record)]
    try:
        return orjson.dumps(entry, default=str, option=orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError as error:
        return line_of(BrokenRecord("malformed", f"the record cannot be stored ({error}). {SKIP}"))


class Copy(Jsonl):
    quotes_lines = False

    def fields(self, shard: Shard, rows: Array) -> list[Fields]:
        return super().fields(shard, rows) if self.keys.with_fields else Reader.fields(self, shard, rows)

    def record(self, line: bytes) -> dict[str, Any]:
        entry: dict[str, Any] | list[str] = orjson.loads(line)
        if isinstance(entry, list):
            raise BrokenRecord(*entry)
        return entry
