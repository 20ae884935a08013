"""Content digests. XXH3-128 detects accidents at memory speed; it is no defence against forgery."""

import xxhash

ALGORITHM = "xxh3-128"


def digest_of(data: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)
