"""The tuned twins of `number_words` and `expand`."""

import numpy as np

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array, Ragged, Texts

_FIRST_SLOTS = 1 << 20
_IN_NAME = np.array([bytes([byte]).isalnum() or byte == ord("_") for byte in range(256)])
_AT, _U, _X, _ZERO, _NINE = b"@Ux09"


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
