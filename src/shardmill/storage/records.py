"""Small JSON records in a cache, with a checksum on the first line, so that a damaged one is never believed."""

import json
from typing import Any

from shardmill.storage import files
from shardmill.storage.digests import digest_of


def write_record(url: str, value: object, *, key: str = "") -> None:
    """The checksum also covers `key`, so a record that was stored under one key is not valid under another."""
    body = json.dumps(value).encode()
    files.write_bytes(url, _checksum(key, body) + b"\n" + body)


def read_record(url: str, *, key: str = "") -> Any:
    """The stored value, or None if the record is missing or damaged."""
    try:
        checksum, _, body = files.read_bytes(url).partition(b"\n")
    except FileNotFoundError:
        return None
    return json.loads(body) if checksum == _checksum(key, body) else None


def _checksum(key: str, body: bytes) -> bytes:
    return digest_of(key.encode() + body).encode()
