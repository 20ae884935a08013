"""JSONL of `{"tokens": [...]}`, spaced as Python's `json.dumps` spaces it."""

import math
from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

import numpy as np
import orjson

from shardmill.errors import InputError
from shardmill.formats.tokens import doclens
from shardmill.formats.tokens.base import Items, TokenFormat
from shardmill.ragged import Array
from shardmill.storage import files
from shardmill.storage.cache import Sink

_ITEMS_PER_STEP = 1 << 16


class Jsonl(TokenFormat):
    """corpus.jsonl, with a line of `{"tokens": [...]}` per item."""

    suffix = ".jsonl"
    stems = ("corpus", "valid")
    allows_other_names = stores_labels = True

    def endings(self, packed: bool = True, labelled: bool = True) -> list[str]:
        return [self.suffix, *[doclens.SUFFIX] * packed]

    def write(self, stream: IO[bytes], items: Items) -> None:
        for row in range(len(items.ids)):
            further = b"" if items.labels is None else b', "labels": %s' % _listed(items.labels[row])
            stream.write(b'{"tokens": %s%s}\n' % (_listed(items.ids[row]), further))

    def write_part(self, sink: Sink, items: Items) -> None:
        super().write_part(sink, items)
        doclens.write_part(sink, items.piece_lengths)

    def open(self, urls: Sequence[str]) -> "TokenLines":
        return TokenLines(urls)


def _listed(ids: Array) -> bytes:
    return orjson.dumps(ids, option=orjson.OPT_SERIALIZE_NUMPY).replace(b",", b", ")


class TokenLines:
    """JSONL has no index, so this makes one, as far into the file as it is asked to read."""

    def __init__(self, urls: Sequence[str]) -> None:
        self.url, self._pieces = urls[0], doclens.among(urls)
        # Where each line starts in bytes and in tokens, and where the last one that was read ends.
        self._first_bytes, self._first_tokens = array("q", [0]), array("q", [0])
        self._is_indexed = False

    def __len__(self) -> int:
        self._index()
        return len(self._first_tokens) - 1

    def __getitem__(self, item: int) -> dict[str, Array]:
        """Past the end, an IndexError carries the item count."""
        self._index(item + 1)
        if item + 1 >= len(self._first_tokens):
            raise IndexError(len(self))
        line = files.read_range(self.url, self._first_bytes[item], self._first_bytes[item + 1])
        columns = {name: np.array(values) for name, values in _columns(self.url, item + 1, line).items()}
        if self._pieces:
            columns["position_ids"] = self._pieces.position_ids(self._first_tokens[item], len(columns["input_ids"]))
        return columns

    def check(self) -> None:
        self._index()
        if self._pieces:
            self._pieces.check_total(self._first_tokens[-1])
            for first in range(0, len(self), _ITEMS_PER_STEP):
                self._pieces.check_edges(np.array(self._first_tokens[first : first + _ITEMS_PER_STEP + 1]))

    def _index(self, lines: float = math.inf) -> None:
        if self._is_indexed or len(self._first_tokens) > lines:
            return
        with files.open_stream(self.url) as stream:
            stream.seek(self._first_bytes[-1])
            for number, line in enumerate(stream, len(self._first_tokens)):
                self._first_tokens.append(self._first_tokens[-1] + len(_columns(self.url, number, line)["input_ids"]))
                self._first_bytes.append(self._first_bytes[-1] + len(line))
                if number == lines:
                    return
        self._is_indexed = True


def _columns(url: str, number: int, line: bytes) -> dict[str, list[int]]:
    with suppress(ValueError, LookupError, TypeError):
        record = orjson.loads(line)
        tokens = record["tokens"]
        if _are_ids(tokens):
            if "labels" not in record:
                return {"input_ids": tokens}
            if _are_ids(labels := record["labels"]) and len(labels) == len(tokens):
                return {"input_ids": tokens, "labels": labels}
            raise InputError(f"{url}, line {number}: the number of labels differs from the number of tokens.")
    raise InputError(f"{url}, line {number}: not an object with a list of tokens.")


def _are_ids(values: object) -> bool:
    return isinstance(values, list) and set(map(type, values)) <= {int}
