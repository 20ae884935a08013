"""JSONL of `{"tokens": [...]}`, spaced as Python's `json.dumps` spaces it."""

import math
from array import array
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import numpy as np
import orjson

from shardmill.errors import InputError
from shardmill.ragged import Array, Ragged
from shardmill.storage import files


def write_token_lines(stream: IO[bytes], items: Ragged, labels: Ragged | None = None) -> None:
    for row in range(len(items)):
        further = b"" if labels is None else b', "labels": %s' % _listed(labels[row])
        stream.write(b'{"tokens": %s%s}\n' % (_listed(items[row]), further))


def _listed(ids: Array) -> bytes:
    return orjson.dumps(ids, option=orjson.OPT_SERIALIZE_NUMPY).replace(b",", b", ")


class TokenLines:
    """JSONL has no index, so this makes one, as far into the file as it is asked to read."""

    def __init__(self, url: str) -> None:
        self.url = url
        # Where each line starts in bytes and in tokens, and where the last one that was read ends.
        self._first_bytes, self.first_tokens = array("q", [0]), array("q", [0])
        self._is_indexed = False

    def __len__(self) -> int:
        self._index()
        return len(self.first_tokens) - 1

    def __getitem__(self, item: int) -> dict[str, Array]:
        """Past the end, an IndexError carries the item count."""
        self._index(item + 1)
        if item + 1 >= len(self.first_tokens):
            raise IndexError(len(self))
        line = files.read_range(self.url, self._first_bytes[item], self._first_bytes[item + 1])
        return {name: np.array(values) for name, values in _columns(self.url, item + 1, line).items()}

    def _index(self, lines: float = math.inf) -> None:
        if self._is_indexed or len(self.first_tokens) > lines:
            return
        with files.open_stream(self.url) as stream:
            stream.seek(self._first_bytes[-1])
            for number, line in enumerate(stream, len(self.first_tokens)):
                self.first_tokens.append(self.first_tokens[-1] + len(_columns(self.url, number, line)["input_ids"]))
                self._first_bytes.append(self._first_bytes[-1] + len(line))
                if number == lines:
                    return
        self._is_indexed = True


def read_token_lines(url: str) -> Iterator[list[int]]:
    with files.open_stream(url) as stream:
        for number, line in enumerate(stream, 1):
            yield _columns(url, number, line)["input_ids"]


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
