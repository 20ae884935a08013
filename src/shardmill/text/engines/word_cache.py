"""Cutting texts into words, and a bounded map from a word's bytes to its ids, in two flat arrays.

An entry of the arena is int32s: the key's length in bytes, the number of ids, the key, the ids. A slot of
the open-addressed table is 0, or the high half of the key's hash with the entry's index in the low half.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array, Ragged, Texts
from shardmill.text.engines.intrinsics import STRIDE, copy_block, distance_to_space, load, mix, prefetch
from shardmill.text.engines.pipeline import WHITESPACE

SLOTS = 1 << 22
ARENA_BYTES = 192 << 20

_HEADER = 2
_LOW_HALF = (1 << 32) - 1
# Marks a slot whose word is new in this batch. The rest of its low half is that word's index.
_PENDING = 1 << 31
# Neither is valid UTF-8, so no word cancels one and zeroes the product.
_SEED, _SALT = 0x2DFF8CC0A64E6B95, 0x61C8FE4680B583EB
# How many words ahead memory is requested, so that the waits for it overlap.
_AHEAD = 16

# Few enough that a batch's cache entries are still in the processor's cache when they are gathered.
BATCH_WORDS = 1 << 14
BATCH_BYTES = 1 << 19


class WordCache:
    """When either array is full it forgets everything; frequent words are back within a few batches."""

    _slots: Array
    _arena: Array
    _used: int
    _count: int

    def __init__(self, slots: int = SLOTS, arena_bytes: int = ARENA_BYTES) -> None:
        self._slot_count, self._arena_size = slots, arena_bytes // 4
        self._clear()

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + self._arena.nbytes

    def encode(self, words: Texts, encode_new: Callable[[Texts], Ragged]) -> Ragged:
        """The ids of a batch from `batches_of_words`. `encode_new` sees each unknown word once."""
        if 4 * (self._count + len(words)) > 3 * len(self._slots):
            self._clear(room_for=len(words))
        data = np.frombuffer(words.data, np.uint8)
        try:
            entries, new, new_slots = _look_up(self._slots, self._arena, data, words.starts, words.stops)
            if len(new):
                new_words = words.take(new)
                entries[new] = self._store(new_words, encode_new(new_words), new_slots)
        except BaseException:
            self._clear()  # No slot may stay pending.
            raise
        ids = Ragged(*_gather(self._arena, entries))
        if len(self._arena) > self._arena_size:
            self._clear()
        return ids

    def _store(self, words: Texts, ids: Ragged, slots: Array) -> Array:
        sizes = _HEADER + (words.lengths + 3) // 4 + ids.lengths
        ends = self._used + np.cumsum(sizes)
        if ends[-1] + STRIDE > len(self._arena):
            # The batch's hits point into the arena, so it outgrows its bound until they are gathered.
            self._arena = np.pad(self._arena, (0, ends[-1] + STRIDE - len(self._arena)))
        entries: Array = ends - sizes
        data = np.frombuffer(words.data, np.uint8)
        _write_entries(self._arena, entries, data, words.starts, words.stops, ids.values, ids.offsets)
        self._slots[slots] = self._slots[slots] & ~_LOW_HALF | entries
        self._used = int(ends[-1])
        self._count += len(words)
        return entries

    def _clear(self, room_for: int = 0) -> None:
        self._slots = np.zeros(max(self._slot_count, 2 << room_for.bit_length()), np.int64)
        self._arena = np.empty(self._arena_size, np.int32)
        self._used = 1  # Entry 0 would look like an empty slot.
        self._count = 0


@inlined
def _hash(data: Array, start: int, stop: int) -> int:
    state = _SEED ^ (stop - start)
    while start < stop:
        state = mix(load(data, start, stop - start) ^ _SALT, load(data, start + 8, stop - start - 8) ^ state)
        start += 16
    return mix(state, _SALT)


@inlined
def _same(left: Array, left_start: int, right: Array, right_start: int, length: int) -> bool:
    difference = 0
    while length > 0:
        difference |= load(left, left_start, length) ^ load(right, right_start, length)
        difference |= load(left, left_start + 8, length - 8) ^ load(right, right_start + 8, length - 8)
        left_start, right_start, length = left_start + 16, right_start + 16, length - 16
    return difference == 0


@kernel
def _look_up(slots: Array, arena: Array, data: Array, starts: Array, stops: Array) -> tuple[Array, ...]:
    """Each word's entry, the indices of the new words, and the slots now pending for them.

    A new word, and each repeat of it, gets `~index` of its first occurrence in place of an entry.
    Invariant: a match compares all bytes, so a hash collision costs time and never changes an id.
    """
    count, mask = len(starts), len(slots) - 1
    hashes = np.zeros(count + 2 * _AHEAD, np.int64)
    for word in range(count):
        hashes[word] = _hash(data, starts[word], stops[word])
    entries, new, new_slots = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.int64)
    new_count = 0
    for word in range(count):
        prefetch(slots, 8 * (hashes[word + 2 * _AHEAD] & mask))
        upcoming = 4 * (slots[hashes[word + _AHEAD] & mask] & (_PENDING - 1))
        prefetch(arena, upcoming)
        prefetch(arena, upcoming + 48)

        start, length = starts[word], stops[word] - starts[word]
        tag, slot = hashes[word] & ~_LOW_HALF, hashes[word] & mask
        while slots[slot]:
            if slots[slot] & ~_LOW_HALF == tag:
                index = slots[slot] & (_PENDING - 1)
                if not slots[slot] & _PENDING:
                    if arena[index] == length and _same(arena, 4 * (index + _HEADER), data, start, length):
                        entries[word] = index
                        break
                elif stops[index] - starts[index] == length and _same(data, starts[index], data, start, length):
                    entries[word] = ~index
                    break
            slot = (slot + 1) & mask
        else:
            slots[slot] = tag | _PENDING | word
            entries[word], new[new_count], new_slots[new_count] = ~word, word, slot
            new_count += 1
    return entries, new[:new_count], new_slots[:new_count]


@kernel
def _write_entries(
    arena: Array, entries: Array, data: Array, starts: Array, stops: Array, ids: Array, offsets: Array
) -> None:
    """Entries ascend, so what a block writes past one key is overwritten afterwards or is unused."""
    for word in range(len(entries)):
        entry, length = entries[word], stops[word] - starts[word]
        arena[entry], arena[entry + 1] = length, offsets[word + 1] - offsets[word]
        for done in range(0, length, STRIDE):
            copy_block(arena, 4 * (entry + _HEADER) + done, data, starts[word] + done)
        first_id = entry + _HEADER + (length + 3) // 4
        for index in range(offsets[word], offsets[word + 1]):
            arena[first_id + index - offsets[word]] = ids[index]


@kernel
def _gather(arena: Array, entries: Array) -> tuple[Array, Array]:
    """The entries' ids, concatenated. What a block writes past one word's ids, the next overwrites."""
    offsets, sources = np.empty(len(entries) + 1, np.int64), np.empty(len(entries), np.int64)
    offsets[0] = total = 0
    for word in range(len(entries)):
        entry = entries[word] if entries[word] > 0 else entries[~entries[word]]
        sources[word] = 4 * (entry + _HEADER + (arena[entry] + 3) // 4)
        total += arena[entry + 1]
        offsets[word + 1] = total
    ids = np.empty(total + STRIDE, np.int32)
    for word in range(len(entries)):
        source, target, stop = sources[word], 4 * offsets[word], 4 * offsets[word + 1]
        while target < stop:
            copy_block(ids, target, arena, source)
            source, target = source + STRIDE, target + STRIDE
    return ids[:total], offsets


@dataclass(frozen=True)
class WordBatch:
    """Consecutive words. `text_ends` counts the words up to the end of each text that ends among them."""

    words: Texts
    text_ends: Array


def _whitespace_endings() -> Array:
    """Whether two bytes can be the end of a whitespace character. A false yes only makes a longer word."""
    endings = np.zeros((256, 256), np.bool_)
    # Older regex engines count U+180E too.
    for character in WHITESPACE + "\u180e":
        *before, last = character.encode()
        endings[last, before[-1] if before else slice(None)] = True
    return endings


_WHITESPACE_ENDINGS = _whitespace_endings()


def batches_of_words(texts: Texts, cuts_lines: bool = False) -> Iterator[WordBatch]:
    """The words of all texts, in order. Their data has `STRIDE` spare bytes at its end."""
    padded = texts.data + bytes(STRIDE)
    data = np.frombuffer(padded, np.uint8)
    starts, stops = texts.starts.astype(np.int64), texts.stops.astype(np.int64)
    done = position = 0
    while done < len(texts):
        word_starts, word_stops, text_ends, position = _cut(
            data, starts[done:], stops[done:], position, _WHITESPACE_ENDINGS, ord("\n" if cuts_lines else " ")
        )
        done += len(text_ends)
        yield WordBatch(Texts(padded, word_starts, word_stops), text_ends)


@kernel
def _cut(
    data: Array, starts: Array, stops: Array, resume: int, whitespace_endings: Array, other: int
) -> tuple[Array, Array, Array, int]:
    """One batch, from `resume` bytes into the first text. Also returns where the next one resumes.

    Invariant: a text's words concatenate to the text, and every cut is just before a space or `other` that
    follows something other than whitespace. `TokenizerParts` admits only tokenizers that cannot see across such a cut.
    """
    word_starts = np.empty(BATCH_WORDS, np.int64)
    word_stops = np.empty(BATCH_WORDS, np.int64)
    text_ends = np.empty(len(starts), np.int64)
    count = size = 0
    for text in range(len(starts)):
        start, stop = starts[text] + resume, stops[text]
        resume = 0
        while start < stop:
            if count == BATCH_WORDS or size >= BATCH_BYTES:
                return word_starts[:count], word_stops[:count], text_ends[:text], start - starts[text]
            end = start + 1
            while end < stop:
                distance = distance_to_space(data, end, other)
                end += distance
                if distance < STRIDE:
                    if not whitespace_endings[data[end - 1], data[end - 2]]:
                        break
                    end += 1
            end = min(end, stop)
            word_starts[count], word_stops[count] = start, end
            count += 1
            size += end - start
            start = end
        text_ends[text] = count
    return word_starts[:count], word_stops[:count], text_ends, 0
