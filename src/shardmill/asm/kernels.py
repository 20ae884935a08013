"""The tuned twins of `number_words`, of `expand`, and of tokenizers' BpeTrainer, which must be fed every occurrence."""

import heapq
from collections.abc import Mapping

import numpy as np

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array, Ragged, Texts, offsets_of

_FIRST_SLOTS = 1 << 20
_IN_NAME = np.array([bytes([byte]).isalnum() or byte == ord("_") for byte in range(256)])
_AT, _U, _X, _ZERO, _NINE = b"@Ux09"

# The columns of the table of pairs. FIRST and LAST are the ends of the list of a pair's places.
_LEFT, _RIGHT, _FIRST, _LAST = range(4)


def number_words_tuned(texts: Texts, cut: bool) -> tuple[Ragged, list[str]]:
    data = np.frombuffer(texts.data, np.uint8)
    # Pages that are never written cost nothing.
    numbers = np.empty(int(texts.lengths.sum()), np.int32)
    offsets = np.zeros(len(texts) + 1, np.int64)
    slots = _FIRST_SLOTS
    while True:
        table, spans = np.full(slots, -1, np.int32), np.empty((slots // 2, 2), np.int64)
        distinct = _number(data, texts.starts, texts.stops, cut, table, spans, numbers, offsets)
        if distinct >= 0:
            words = Texts(texts.data, spans[:distinct, 0], spans[:distinct, 1])
            return Ragged(numbers[: offsets[-1]], offsets), words.strings()
        slots *= 8


def expand_tuned(lines: Ragged, parts: Ragged) -> Ragged:
    offsets = _expanded_offsets(lines.values, lines.offsets, parts.offsets)
    values = np.empty(offsets[-1], parts.values.dtype)
    _gather(lines.values, parts.values, parts.offsets, values)
    return Ragged(values, offsets)


@inlined
def _is_space(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13


@kernel
def _number(
    data: Array, starts: Array, stops: Array, cut: bool, table: Array, spans: Array, numbers: Array, offsets: Array
) -> int:
    """The count of distinct words, or -1 once the table is half full.

    A word falls into runs and a run into pieces; without `cut`, all three are one. `table` holds each earlier
    piece's number in the first free slot from its hash on, and a match is confirmed byte by byte. So equal
    pieces, and only those, share a number, as in a dict.
    """
    distinct = count = 0
    for row in range(len(starts)):
        start, stop = starts[row], stops[row]
        word_end = run_end = start
        plain = immediate = False
        while start < stop:
            if start >= word_end:
                if _is_space(data[start]):
                    start += 1
                    continue
                word_end, plain, previous = start, cut, 0
                while word_end < stop and not _is_space(data[word_end]):
                    if data[word_end] > 127 or (previous == _AT and data[word_end] == _U):
                        plain = False
                    previous = data[word_end]
                    word_end += 1
            if not plain:
                run_end, immediate = word_end, False
            elif start >= run_end:
                run_end, digits = start, True
                while run_end < word_end and _IN_NAME[data[run_end]] == _IN_NAME[data[start]]:
                    digits &= _ZERO <= data[run_end] <= _NINE
                    run_end += 1
                immediate = digits or (run_end > start + 1 and data[start] == _ZERO and data[start + 1] == _X)
            end = start + 1 if immediate else run_end

            code = np.uint64(0xCBF29CE484222325)
            for position in range(start, end):
                code = (code ^ np.uint64(data[position])) * np.uint64(0x100000001B3)
            slot = np.int64((code ^ (code >> np.uint64(29))) & np.uint64(len(table) - 1))
            while table[slot] >= 0:
                other, length = spans[table[slot], 0], end - start
                if spans[table[slot], 1] - other == length:
                    while length and data[other + length - 1] == data[start + length - 1]:
                        length -= 1
                    if not length:
                        break
                slot = (slot + 1) & (len(table) - 1)
            if table[slot] < 0:
                if distinct == len(spans):
                    return -1
                table[slot], spans[distinct, 0], spans[distinct, 1] = distinct, start, end
                distinct += 1
            numbers[count] = table[slot]
            count, start = count + 1, end
        offsets[row + 1] = count
    return distinct


@kernel
def _expanded_offsets(numbers: Array, line_offsets: Array, part_offsets: Array) -> Array:
    """Each line is as long as its parts together."""
    offsets = np.zeros(len(line_offsets), np.int64)
    total = 0
    for row in range(1, len(offsets)):
        for number in numbers[line_offsets[row - 1] : line_offsets[row]]:
            total += part_offsets[number + 1] - part_offsets[number]
        offsets[row] = total
    return offsets


@kernel
def _gather(numbers: Array, part_values: Array, part_offsets: Array, values: Array) -> None:
    """The parts, one after another, as `Ragged.take` lays them out."""
    count = 0
    for number in numbers:
        for position in range(part_offsets[number], part_offsets[number + 1]):
            values[count] = part_values[position]
            count += 1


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
