"""The items of a set as one stream of tokens, cut into windows at fixed offsets.

Packing works on one window at a time. The windows depend on the stream alone, so its result does not
depend on the shards.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardmill.datasets.items import IDS, ORIGIN
from shardmill.datasets.parts import ItemFacts
from shardmill.datasets.records import Records
from shardmill.ragged import Ragged, offsets_of
from shardmill.storage.cache.receipts import Receipt

WINDOW_TOKENS = 1 << 23
# A window's last item is seldom full, so a window has room for at least this many.
_LEAST_ITEMS = 16


class Window(NamedTuple):
    # The stored chunks that it overlaps. `start` and `stop` count tokens from the start of the first.
    stretches: list[Receipt[ItemFacts]]
    start: int
    stop: int
    # Whether an item that crosses an edge is cut there. If not, it belongs to the window that it starts in.
    cuts_items: bool

    def load(self) -> Records:
        starts = offsets_of([stretch.facts["tokens"] for stretch in self.stretches]).tolist()
        return Records.concatenate([self._within(*each) for each in zip(self.stretches, starts, strict=False)])

    def _within(self, stretch: Receipt[ItemFacts], stretch_start: int) -> Records:
        offsets = stretch[f"{IDS}_offsets"]
        start, stop = np.clip([self.start - stretch_start, self.stop - stretch_start], 0, offsets[-1])
        first, last = np.searchsorted(offsets, [start, stop]).tolist()
        if self.cuts_items and offsets[first] > start:
            first -= 1
        edges = np.clip(offsets[first : last + 1], start, stop) if self.cuts_items else offsets[first : last + 1]
        ragged = {
            name: Ragged(blob.array(int(edges[0]), int(edges[-1])), edges - edges[0])
            for name, blob in stretch.blobs.items()
            if f"{name}_offsets" in stretch.blobs
        }
        starts_here = offsets[first:last] >= start
        return Records({ORIGIN: stretch.blobs[ORIGIN].array(first, last), "starts_here": starts_here}, ragged)


def windows_of(stretches: Sequence[Receipt[ItemFacts]], seq_len: int, cuts_items: bool) -> list[Window]:
    """A window's size is a multiple of `seq_len`, so that only the last one leaves a tail."""
    filled = [stretch for stretch in stretches if stretch.facts["tokens"]]
    *starts, total = offsets_of([stretch.facts["tokens"] for stretch in filled]).tolist()
    size = seq_len * max(_LEAST_ITEMS, WINDOW_TOKENS // seq_len)
    windows = []
    for start in range(0, total, size):
        first, last = bisect_right(starts, start) - 1, bisect_left(starts, start + size)
        windows.append(Window(filled[first:last], start - starts[first], start - starts[first] + size, cuts_items))
    return windows
