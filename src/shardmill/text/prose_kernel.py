"""The compiled twin of `prose`, whose pattern and comments explain the rules."""

import numpy as np

from shardmill.jit import kernel
from shardmill.ragged import Array, Ragged, Texts
from shardmill.text.prose import (
    ENDS_SENTENCE,
    FIRST_ASTRAL,
    FIRST_ASTRAL_HAN,
    HAS_LETTER,
    IS_PUNCTUATION,
    REPEATED_SIZES,
    STARTS_LINE,
    TOP_SIZES,
    kinds,
)
from shardmill.text.word_hashes import MULTIPLIER

_LOWER, _UPPER, _DIGIT, _SPACE, _BREAK, _END, _JOINER, _SYMBOL, _STOP, _COMMA, _QUOTE, _SLASH, _HYPHEN = (
    b"aAdsn!jy.,'/-"
)
_FIRST_TOP, _FIRST_REPEATED, _LAST_REPEATED = TOP_SIZES[0], REPEATED_SIZES[0], REPEATED_SIZES[-1]
# Spaces after each text, so that looking ahead needs no check.
_PADDING = 5


def split(texts: Texts) -> tuple[Ragged, Array, Array]:
    # There are no more words than bytes, and unwritten pages cost nothing.
    room, offsets = int(texts.lengths.sum()), np.zeros(len(texts) + 1, np.int64)
    hashes, lengths, flags = np.empty(room, np.uint64), np.empty(room, np.int32), np.empty(room, np.uint8)
    data, table = np.frombuffer(texts.data, np.uint8), np.frombuffer(kinds().encode(), np.uint8)
    _split(data, texts.starts.astype(np.int64), texts.stops.astype(np.int64), table, hashes, lengths, flags, offsets)
    return Ragged(hashes[: offsets[-1]], offsets), lengths[: offsets[-1]], flags[: offsets[-1]]


def repetition(words: Ragged, lengths: Array) -> Array:
    found = np.zeros((len(words), len(TOP_SIZES) + len(REPEATED_SIZES)), np.int64)
    _repetition(words.values, words.offsets, lengths, found)
    return found


@kernel
def _is_letter(kind: int) -> bool:
    return kind | 0x20 == _LOWER


@kernel
def _is_in_word(kind: int) -> bool:
    return _is_letter(kind) or kind == _DIGIT


@kernel
def _clitic_end(kind: Array, at: int) -> int:
    """For an apostrophe. 0 if no clitic starts there."""
    stop = at + 2 + _is_letter(kind[at + 2])
    return stop if _is_letter(kind[at + 1]) and not _is_in_word(kind[stop]) else 0


@kernel
def _word_end(kind: Array, at: int) -> int:
    """For a word that may go on at this character, which is no letter or digit."""
    while _is_in_word(kind[at + 1]):
        before, here, after = kind[at - 1], kind[at], kind[at + 1]
        if not (
            (here == _STOP and (before != _LOWER or after != _UPPER))
            or here == _JOINER
            or (after == _DIGIT and (here == _SLASH or (here == _COMMA and before == _DIGIT)))
            or (here == _QUOTE and not _clitic_end(kind, at))
        ):
            break
        at += 1
        while _is_in_word(kind[at]):
            at += 1
    if kind[at] == _COMMA and kind[at + 1] == _SLASH and kind[at + 2] == _SLASH:
        while kind[at] != _SPACE and kind[at] != _BREAK:
            at += 1
    elif kind[at] == _STOP and kind[at - 1] == _UPPER and not _is_in_word(kind[at - 2]) and kind[at + 1] != _STOP:
        at += 1
    return at


@kernel
def _split(
    data: Array, starts: Array, stops: Array, table: Array, hashes: Array, lengths: Array, flags: Array, offsets: Array
) -> None:
    room = 1 + _PADDING + ((stops - starts).max() if len(starts) else 0)
    codes, kind, count = np.empty(room, np.uint32), np.empty(room, np.uint8), 0
    # The text starts at 1, after a space, so that looking back needs no check either.
    kind[0] = _SPACE
    for row in range(len(starts)):
        at, size = starts[row], 1
        while at < stops[row]:
            code = np.int64(data[at])
            at += 1
            if code >= 0x80:
                trailing = 1 + (code >= 0xE0) + (code >= 0xF0)
                code &= 0x3F >> trailing
                for _ in range(trailing):
                    code = code << 6 | data[at] & 0x3F
                    at += 1
            codes[size] = code
            kind[size] = table[code] if code < FIRST_ASTRAL else _SYMBOL if code < FIRST_ASTRAL_HAN else _LOWER
            size += 1
        kind[size : size + _PADDING] = _SPACE
        at, flag = 1, STARTS_LINE
        while at < size:
            first, stop = kind[at], at + 1
            if first == _SPACE or first == _BREAK:  # noqa: SIM109
                flag |= STARTS_LINE * (first == _BREAK)
                at = stop
                continue
            if _is_in_word(first):
                while _is_in_word(kind[stop]):
                    stop += 1
                if kind[stop] != _SPACE:
                    stop = _word_end(kind, stop)
            elif first == _QUOTE and _is_in_word(kind[at - 1]) and _clitic_end(kind, at):
                stop = _clitic_end(kind, at)
            else:
                while (first == _STOP or first == _HYPHEN) and kind[stop] == first:  # noqa: SIM109
                    stop += 1
                flag |= IS_PUNCTUATION * (first != _SYMBOL)
                flag |= ENDS_SENTENCE * (first == _END or (first == _STOP and stop == at + 1))
            value = np.uint64(0)
            for place in range(at, stop):
                value = (value + np.uint64(codes[place])) * MULTIPLIER
                value ^= value >> np.uint64(32)
                flag |= HAS_LETTER * _is_letter(kind[place])
            hashes[count], lengths[count], flags[count] = value, stop - at, flag
            at, flag, count = stop, 0, count + 1
        offsets[row + 1] = count


@kernel
def _repetition(all_words: Array, offsets: Array, all_lengths: Array, found: Array) -> None:
    for row in range(len(offsets) - 1):
        words, lengths = all_words[offsets[row] : offsets[row + 1]], all_lengths[offsets[row] : offsets[row + 1]]
        bits = 3
        while 1 << bits < 4 * len(words):
            bits += 1
        grams, firsts, counts = words * MULTIPLIER, np.empty(1 << bits, np.int32), np.empty(len(words), np.int32)
        for size in range(_FIRST_TOP, min(len(words), _LAST_REPEATED) + 1):
            count, at, covered, best = len(words) - size + 1, 0, 0, 0
            for place in range(count):
                grams[place] = (grams[place] + words[place + size - 1]) * MULTIPLIER
            firsts[:] = -1
            while at < count:
                # The slot that holds the first place of this n-gram, or else a free one.
                slot = np.int64(grams[at] >> np.uint64(64 - bits))
                while firsts[slot] >= 0 and grams[firsts[slot]] != grams[at]:
                    slot = (slot + 1) & ((1 << bits) - 1)
                first = np.int64(firsts[slot])
                if first < 0:
                    firsts[slot], counts[at] = at, 1
                elif size >= _FIRST_REPEATED:
                    covered += lengths[at : at + size].sum()
                    at += size - 1
                else:
                    counts[first] += 1
                    if counts[first] > counts[best] or (counts[first] == counts[best] and first < best):
                        best = int(first)
                at += 1
            if size < _FIRST_REPEATED:
                covered = counts[best] * (lengths[best : best + size].sum() + size - 1)
            elif not covered:
                # Then no longer one is repeated either.
                break
            found[row, size - _FIRST_TOP] = covered
