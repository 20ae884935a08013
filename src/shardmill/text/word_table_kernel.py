"""The tuned twin of `number_words`."""

import numpy as np

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array, Ragged, Texts


def number_words_tuned(texts: Texts) -> tuple[Ragged, list[str]]:
    data = np.frombuffer(texts.data, np.uint8)
    # Pages that are never written cost nothing.
    numbers = np.empty((int(texts.lengths.sum()) + len(texts)) // 2, np.int32)
    offsets = np.zeros(len(texts) + 1, np.int64)
    slots = 1 << 16
    while True:
        spans = np.empty((slots // 2, 2), np.int64)
        distinct = _number(data, texts.starts, texts.stops, np.full(slots, -1, np.int32), spans, numbers, offsets)
        if distinct >= 0:
            words = Texts(texts.data, spans[:distinct, 0], spans[:distinct, 1])
            return Ragged(numbers[: offsets[-1]], offsets), words.strings()
        slots *= 8


@inlined
def _is_space(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13


@kernel
def _number(
    data: Array, starts: Array, stops: Array, table: Array, spans: Array, numbers: Array, offsets: Array
) -> int:
    """The count of distinct words, or -1 once the table is half full.

    `table` holds each earlier word's number in the first free slot from its hash on, and a match is
    confirmed byte by byte. So equal words, and only those, share a number, as in a dict.
    """
    distinct = count = 0
    for row in range(len(starts)):
        position, stop = starts[row], stops[row]
        while position < stop:
            if _is_space(data[position]):
                position += 1
                continue
            start, code = position, np.uint64(0xCBF29CE484222325)
            while position < stop and not _is_space(data[position]):
                code = (code ^ np.uint64(data[position])) * np.uint64(0x100000001B3)
                position += 1
            slot = np.int64((code ^ (code >> np.uint64(29))) & np.uint64(len(table) - 1))
            while table[slot] >= 0:
                other, length = spans[table[slot], 0], position - start
                if spans[table[slot], 1] - other == length:
                    while length and data[other + length - 1] == data[start + length - 1]:
                        length -= 1
                    if not length:
                        break
                slot = (slot + 1) & (len(table) - 1)
            if table[slot] < 0:
                if distinct == len(spans):
                    return -1
                table[slot], spans[distinct, 0], spans[distinct, 1] = distinct, start, position
                distinct += 1
            numbers[count] = table[slot]
            count += 1
        offsets[row + 1] = count
    return distinct
