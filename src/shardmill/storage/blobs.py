"""References to stored bytes, which tasks pass each other in place of the data, and the digests that identify them.

The digest, XXH3-128, detects accidents at memory speed. It is no defence against forgery.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import xxhash

from shardmill.ragged import Array
from shardmill.storage import files
from shardmill.storage.urls import has_version

ALGORITHM = "xxh3-128"
DIGEST_BLOCK = 64 << 20


def digest_of(data: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def digest_of_range(url: str, start: int, stop: int) -> str:
    return digest_of_blocks(files.read_blocks(url, start, stop))


def digest_of_blocks(blocks: Iterable[bytes]) -> str:
    digest = xxhash.xxh3_128()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def block_digests(url: str, start: int, size: int) -> tuple[str, ...]:
    starts = range(start, start + size, DIGEST_BLOCK)
    return tuple(digest_of_range(url, first, min(first + DIGEST_BLOCK, start + size)) for first in starts)


class BlockDigests:
    """What `block_digests` would give for the bytes that pass through it, which saves reading them again."""

    def __init__(self) -> None:
        self._blocks: list[xxhash.xxh3_128] = []
        self.size = 0

    def update(self, data: memoryview) -> None:
        while data:
            if not self.size % DIGEST_BLOCK:
                self._blocks.append(xxhash.xxh3_128())
            fitting = data[: DIGEST_BLOCK - self.size % DIGEST_BLOCK]
            self._blocks[-1].update(fitting)
            self.size, data = self.size + len(fitting), data[len(fitting) :]

    @property
    def digests(self) -> tuple[str, ...]:
        return tuple(block.hexdigest() for block in self._blocks)


@dataclass(frozen=True)
class Blob:
    """A range of a file, read as an array of `dtype` whose rows have `row_shape`."""

    url: str
    start: int
    size: int
    digests: tuple[str, ...]
    dtype: str = "|u1"
    row_shape: tuple[int, ...] = ()
    stamp: str = ""
    # Whether the file belongs to another stage's result, so that publishing must leave it in the cache.
    is_borrowed: bool = False

    def fingerprint(self) -> object:
        return [self.digests, self.dtype, self.row_shape]

    def blocks(self) -> list[tuple[int, str]]:
        """The size and digest of each block."""
        return [
            (min(DIGEST_BLOCK, self.size - index * DIGEST_BLOCK), digest) for index, digest in enumerate(self.digests)
        ]

    def is_intact(self) -> bool:
        """Local bytes are read again. A store that gives versions is trusted while the version stands."""
        try:
            size, stamp = files.stat(self.url)
        except (FileNotFoundError, NotADirectoryError):
            return False
        if size < self.start + self.size:
            return False
        if has_version(stamp) and stamp == self.stamp:
            return True
        return block_digests(self.url, self.start, self.size) == self.digests

    def stream(self) -> Iterator[bytes]:
        return files.read_blocks(self.url, self.start, self.start + self.size)

    def copy_to(self, url: str) -> None:
        with files.writing(url) as path, path.open("wb") as copy:
            copy.writelines(self.stream())

    @property
    def row_size(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.row_shape)

    @property
    def rows(self) -> int:
        return self.size // self.row_size

    def array(self, first: int = 0, last: int | None = None) -> Array:
        """Rows `first` to `last`, by one ranged read."""
        stop = self.size if last is None else last * self.row_size
        data = files.read_range(self.url, self.start + first * self.row_size, self.start + stop)
        return np.frombuffer(data, self.dtype).reshape(-1, *self.row_shape)


# Each output file by its name, as the parts to join.
Files = dict[str, list[Blob]]
