"""Content digests. XXH3-128 detects accidents at memory speed; it is no defence against forgery."""

import xxhash

from shardmill.storage import files

ALGORITHM = "xxh3-128"


def digest_of(data: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def digest_of_range(url: str, start: int, stop: int) -> str:
    digest = xxhash.xxh3_128()
    for block in files.read_blocks(url, start, stop):
        digest.update(block)
    return digest.hexdigest()
