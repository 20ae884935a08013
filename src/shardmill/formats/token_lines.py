"""JSONL of `{"tokens": [...]}`, spaced as Python's `json.dumps` spaces it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import orjson

from shardmill.errors import InputError
from shardmill.ragged import Ragged
from shardmill.storage import files


def write_token_lines(stream: IO[bytes], items: Ragged) -> None:
    for row in range(len(items)):
        ids = orjson.dumps(items[row], option=orjson.OPT_SERIALIZE_NUMPY)
        stream.write(b'{"tokens": %s}\n' % ids.replace(b",", b", "))


def read_token_lines(url: str) -> Iterator[list[int]]:
    with files.open_stream(url) as stream:
        for number, line in enumerate(stream, 1):
            yield _tokens(url, number, line)


def read_token_line(url: str, item: int) -> list[int]:
    """There is no index, so this reads all before the item. Past the end, an IndexError carries the item count."""
    number = 0
    with files.open_stream(url) as stream:
        for number, line in enumerate(stream, 1):
            if number > item:
                return _tokens(url, number, line)
    raise IndexError(number)


def _tokens(url: str, number: int, line: bytes) -> list[int]:
    with suppress(ValueError, LookupError, TypeError):
        tokens = orjson.loads(line)["tokens"]
        if isinstance(tokens, list) and set(map(type, tokens)) <= {int}:
            return tokens
    raise InputError(f"{url}, line {number}: not an object with a list of tokens.")
