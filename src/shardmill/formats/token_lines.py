"""JSONL of `{"tokens": [...]}`, spaced as Python's `json.dumps` spaces it."""

from collections.abc import Iterator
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
            try:
                yield list(orjson.loads(line)["tokens"])
            except (ValueError, LookupError, TypeError):
                raise InputError(f"{url}, line {number}: not an object with a list of tokens.") from None
