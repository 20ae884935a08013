"""Records as JSONL, and the reading of a set of records in any format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import orjson

from shardmill.errors import InputError
from shardmill.formats.tokens.base import Items, TokenFormat
from shardmill.storage import files


class Jsonl(TokenFormat):
    """corpus.jsonl, with a line per document: its `text`, and the record's other fields."""

    suffix = ".jsonl"
    stems = ("corpus", "valid")
    allows_other_names = True

    def write(self, stream: IO[bytes], items: Items) -> None:
        stream.write(items.ids.values.tobytes())

    def open(self, urls: Sequence[str]) -> "RecordSet":
        return RecordSet(lambda stream: map(orjson.loads, stream), urls)


@dataclass(frozen=True)
class RecordSet:
    read: Callable[[IO[bytes]], Iterator[dict[str, Any]]]
    urls: Sequence[str]

    def __len__(self) -> int:
        return sum(1 for _ in self._records())

    def __getitem__(self, item: int) -> dict[str, Any]:
        for record in islice(self._records(), item, None):
            return {"record": record}
        raise IndexError(item)

    def check(self) -> None:
        len(self)

    def _records(self) -> Iterator[dict[str, Any]]:
        for url in self.urls:
            with files.open_stream(url) as stream:
                try:
                    yield from self.read(stream)
                except ValueError as error:
                    raise InputError(f"{url} is damaged: {error}.") from None
