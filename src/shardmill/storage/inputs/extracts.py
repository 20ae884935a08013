"""An extract is a copy, in the cache, of the wanted fields of a file that cannot be cut at its line ends.

A record that starts on line N of the file, or is its row N, stands on line N of the extract, and the lines between
are blank. So an extract is cut and traced like JSONL. A line is an array of texts, or an object that gives a fault.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

import orjson

from shardmill.storage.cache import Cache, key_of
from shardmill.storage.inputs.broken import BrokenRecord
from shardmill.storage.inputs.sources import Source, converted

_VERSION = 2

# A record's line or row, counted from 1, and its texts.
Numbered = tuple[int, list[str] | BrokenRecord]


class SharedLine(Exception):
    """Two records start on one line."""


def extract(source: Source, cache: Cache, settings: object, records: Callable[[], Iterable[Numbered]]) -> Source:
    """`settings` is all that the records depend on, besides the file's content."""

    def write(target: Path) -> None:
        lines = 0
        with target.open("wb") as stream:
            for number, record in records():
                if number <= lines:
                    raise SharedLine
                entry = record if isinstance(record, list) else {"reason": record.reason, "cause": str(record)}
                stream.write(b"\n" * (number - lines - 1) + orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))
                lines = number

    return converted(source, cache, f"extract {key_of(_VERSION, settings)}", write)


def extracted_texts(line: bytes) -> list[bytes] | None:
    """None for a blank line."""
    if not line:
        return None
    entry = orjson.loads(line)
    if isinstance(entry, dict):
        raise BrokenRecord(entry["reason"], entry["cause"])
    return [text.encode() for text in entry]
