"""BPE training from counts of pieces: the tuned twin of tokenizers' BpeTrainer, which must be fed every occurrence."""

import heapq
from collections.abc import Mapping

import numpy as np

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array, offsets_of

# The columns of the table of pairs. FIRST and LAST are the ends of the list of a pair's places.
_LEFT, _RIGHT, _FIRST, _LAST = range(4)


def learn(pieces: Mapping[str, int], specials: list[str], vocab_size: int) -> tuple[list[str], list[tuple[str, str]]]:
    """The tokens in the order of their ids, and the merges. No special token may lie within a piece."""
    codes = np.frombuffer("".join(pieces).encode("utf-32-le"), np.uint32)
    alphabet = np.unique(codes)
    tokens = [*specials, *map(chr, alphabet.tolist())]
    symbols = (np.searchsorted(alphabet, codes) + len(specials)).astype(np.int32)
    lengths = np.array([len(piece) for piece in pieces], np.int64)
    weights = np.repeat(np.array(list(pieces.values()), np.int64), lengths)
    ends = np.zeros(len(symbols), bool)
    ends[offsets_of(lengths)[1:] - 1] = True

    merges = []
    most = max(0, min(vocab_size - len(tokens), len(symbols)))
    for left, right in _merges(symbols, ends, weights, len(tokens), most).tolist():
        merges.append((tokens[left], tokens[right]))
        tokens.append(tokens[left] + tokens[right])
    return tokens, merges


@inlined
def _append(pairs: Array, places: Array, pair: int, node: int, position: int) -> None:
    places[node, 0], places[node, 1] = position, -1
    if pairs[pair, _FIRST] < 0:
        pairs[pair, _FIRST] = node
    else:
        places[pairs[pair, _LAST], 1] = node
    pairs[pair, _LAST] = node


@inlined
def _open(pairs: Array, counts: Array, pair: int, left: int, right: int) -> None:
    pairs[pair, _LEFT], pairs[pair, _RIGHT], pairs[pair, _FIRST], counts[pair] = left, right, -1, 0


@kernel
def _merges(symbols: Array, ends: Array, weights: Array, alphabet_size: int, most: int) -> Array:
    """Like BpeTrainer, merges the most frequent pair, the lowest ids on a tie, from left to right.

    `pair_at` is the pair that starts at each position, and `counts` each pair's weight over those positions.
    A pair gains all its places, in order, in the step that makes its newer token. Its count then only falls,
    so an entry at the top of the queue whose count is still right is the best.
    """
    size = len(symbols)
    # A merge at one place removes a position, and adds two places at most.
    pairs, places = np.empty((3 * size, 4), np.int32), np.empty((3 * size, 2), np.int32)
    counts, pair_at = np.empty(3 * size, np.int64), np.full(size, -1, np.int32)
    before, after = np.full(size, -1, np.int32), np.arange(1, size + 1, dtype=np.int32)
    numbers = {-1: -1}
    pair_count = nodes = 0
    for position in range(size):
        if not ends[position]:
            key = np.int64(symbols[position]) * alphabet_size + symbols[position + 1]
            if key not in numbers:
                _open(pairs, counts, pair_count, symbols[position], symbols[position + 1])
                numbers[key], pair_count = pair_count, pair_count + 1
            pair_at[position], before[position + 1] = numbers[key], position
            counts[numbers[key]] += weights[position]
            _append(pairs, places, numbers[key], nodes, position)
            nodes += 1

    merges = np.empty((most, 2), np.int64)
    # For each side and token, the pair that it last made with a new token.
    pair_with = np.full((2, alphabet_size + most), -1, np.int64)
    queue = [(0, 0, 0)] * 0
    queued = done = 0
    while done < most:
        for pair in range(queued, pair_count):
            if counts[pair]:
                heapq.heappush(queue, (-counts[pair], np.int64(pairs[pair, _LEFT]) << 32 | pairs[pair, _RIGHT], pair))
        queued = pair_count
        if not queue:
            break
        count, ids, best = heapq.heappop(queue)
        if -count != counts[best]:
            if counts[best]:
                heapq.heappush(queue, (-counts[best], ids, best))
            continue
        token, node = alphabet_size + done, pairs[best, _FIRST]
        merges[done, 0], merges[done, 1] = pairs[best, _LEFT], pairs[best, _RIGHT]
        done += 1
        while node >= 0:
            here, node = places[node, 0], places[node, 1]
            if pair_at[here] != best:
                continue
            second = after[here]
            pair_at[here] = -1
            for side in (_LEFT, _RIGHT):
                old_place, place = (before[here], before[here]) if side == _LEFT else (second, here)
                if old_place < 0 or pair_at[old_place] < 0:
                    continue
                other = pairs[pair_at[old_place], side]
                counts[pair_at[old_place]] -= weights[here]
                if pair_with[side, other] < queued:
                    _open(pairs, counts, pair_count, token, token)
                    pairs[pair_count, side] = other
                    pair_with[side, other], pair_count = pair_count, pair_count + 1
                pair_at[old_place] = -1
                pair_at[place] = pair_with[side, other]
                counts[pair_at[place]] += weights[here]
                _append(pairs, places, pair_at[place], nodes, place)
                nodes += 1
                if side == _RIGHT:
                    after[here], before[after[second]] = after[second], here
    return merges[:done]
