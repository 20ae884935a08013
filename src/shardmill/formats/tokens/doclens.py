"""`STEM.doclens`, beside a packed set: the uint32 length of each piece of a document, in the order of the tokens."""

from collections.abc import Sequence

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array, Ragged, offsets_of
from shardmill.storage import files
from shardmill.storage.cache import Sink

SUFFIX = ".doclens"
_DTYPE = np.dtype("<u4")
# Only the first token of each block is kept in memory, and the rest is read when it is needed.
_PIECES_PER_BLOCK = 1 << 10
_BLOCKS_PER_READ = 1 << 10


def write_part(sink: Sink, piece_lengths: Ragged | None) -> None:
    if piece_lengths is not None:
        sink.part(SUFFIX, piece_lengths.values.astype(_DTYPE))


def among(urls: Sequence[str]) -> "DocumentLengths | None":
    return next((DocumentLengths(url) for url in urls if url.endswith(SUFFIX)), None)


class DocumentLengths:
    def __init__(self, url: str) -> None:
        self.url = url
        self._pieces, remainder = divmod(files.stat(url)[0], _DTYPE.itemsize)
        if remainder or not self._pieces:
            raise InputError(f"{url} is not a list of uint32 lengths.")
        runs = (self._read(first, _BLOCKS_PER_READ) for first in range(0, self._block_count, _BLOCKS_PER_READ))
        sums = [np.add.reduceat(run, np.arange(0, len(run), _PIECES_PER_BLOCK)) for run in runs]
        self._block_starts = offsets_of(np.concatenate(sums))

    def check_total(self, tokens: int) -> None:
        if (total := int(self._block_starts[-1])) != tokens:
            raise InputError(f"{self.url} counts {total:,} tokens, but its data set has {tokens:,}.")

    def check_edges(self, item_edges: Array) -> None:
        if not np.isin(item_edges, self.edges(int(item_edges[0]), int(item_edges[-1]))).all():
            raise InputError(f"{self.url} lists a document that crosses the end of an item.")

    def edges(self, first: int, last: int) -> Array:
        """The tokens from `first` to `last`, both included, at which a piece starts or ends."""
        first_block = int(self._block_starts.searchsorted(first, "right")) - 1
        blocks = int(self._block_starts.searchsorted(last)) - first_block
        edges = self._block_starts[first_block] + offsets_of(self._read(first_block, blocks))
        within: Array = edges[(first <= edges) & (edges <= last)]
        return within

    def position_ids(self, first: int, count: int) -> Array:
        """For the item of `count` tokens that starts at token `first`."""
        edges = self.edges(first, first + count) - first
        if not len(edges) or (edges[0], edges[-1]) != (0, count):
            raise InputError(f"{self.url} does not fit the item that starts at token {first:,}.")
        positions: Array = np.arange(count) - np.repeat(edges[:-1], np.diff(edges))
        return positions

    @property
    def _block_count(self) -> int:
        return -(-self._pieces // _PIECES_PER_BLOCK)

    def _read(self, first_block: int, blocks: int) -> Array:
        start, stop = (
            min(block * _PIECES_PER_BLOCK, self._pieces) * _DTYPE.itemsize
            for block in (first_block, first_block + blocks)
        )
        return np.frombuffer(files.read_range(self.url, start, stop), _DTYPE).astype(np.int64)
