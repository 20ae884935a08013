"""Content digests. XXH3-128 detects accidents at memory speed; it is no defence against forgery."""

from collections.abc import Iterable

import xxhash

from shardmill.storage import files

ALGORITHM = "xxh3-128"


def digest_of(data: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def digest_of_range(url: str, start: int, stop: int) -> str:
    return digest_of_blocks(files.read_blocks(url, start, stop))


def digest_of_blocks(blocks: Iterable[bytes]) -> str:
    digest = xxhash.xxh3_128()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()
