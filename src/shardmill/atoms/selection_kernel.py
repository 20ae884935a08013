"""The tuned farthest-point sampling. It gives the picks of `selection.farthest_plainly`, to the bit.

A frame's distance from the picks can only shrink, so an old value is an upper bound. Frames wait in a heap under that
bound. Only the one on top is compared with the picks that it has not seen, and only until it is no longer on top.
"""

import heapq

import numpy as np

from shardmill.jit import kernel
from shardmill.ragged import Array

# The picks are stored in blocks of this many, column by column, so that one frame is compared with a block at once.
_BLOCK = 64


def farthest_tuned(points: Array, known: Array, count: int, tie: float, least: float) -> tuple[Array, Array]:
    blocks = np.zeros((-(-(len(known) + count) // _BLOCK), points.shape[1], _BLOCK), np.float32)
    # In a mixed order, a frame soon meets one that is close to it.
    places = np.random.default_rng(0).permutation(len(known))
    blocks[places // _BLOCK, :, places % _BLOCK] = known
    picks, squares = _farthest(points, blocks, len(known), count, tie, least)
    return np.array(picks, np.int64), np.array(squares)


@kernel
def _farthest(
    points: Array, blocks: Array, stored: int, count: int, tie: float, least: float
) -> tuple[list[int], list[float]]:
    seen, sums = np.zeros(len(points), np.int64), np.empty(_BLOCK, np.float32)
    # The heap gives the lowest first, so it holds each squared distance with a minus sign.
    heap = [(-np.inf, row) for row in range(len(points))]
    picks, largest = [0][:0], [0.0][:0]
    while True:
        tied, floor = [(0.0, 0)][:0], least
        while len(heap) and -heap[0][0] >= floor:
            bound, row = heapq.heappop(heap)
            square, needed = -bound, max(floor, -heap[0][0]) if len(heap) and not len(tied) else floor
            while seen[row] < stored and square >= needed:
                block, filled = blocks[seen[row] // _BLOCK], min(_BLOCK, stored - seen[row] // _BLOCK * _BLOCK)
                sums[:] = 0
                for column in range(points.shape[1]):
                    value = points[row, column]
                    for place in range(_BLOCK):
                        difference = value - block[column, place]
                        sums[place] += difference * difference
                for place in range(filled):
                    square = min(square, sums[place])
                seen[row] = seen[row] // _BLOCK * _BLOCK + filled
            if square < needed:
                heapq.heappush(heap, (-square, row))
            else:
                floor = floor if len(tied) else max(least, square * tie)
                tied.append((-square, row))
        largest.append(-tied[0][0] if len(tied) else 0.0)
        if not len(tied) or len(picks) == count:
            return picks, largest
        pick = min([row for _, row in tied])
        picks.append(pick)
        blocks[stored // _BLOCK, :, stored % _BLOCK] = points[pick]
        stored += 1
        for entry in tied:
            heapq.heappush(heap, entry)
