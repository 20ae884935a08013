"""Words, runs of words and MinHash, compiled. Each public name does the arithmetic of its twin in `word_hashes`."""

import sys

import numpy as np

from shardmill.jit import inlined, kernel
from shardmill.ragged import Array, Ragged, Texts, offsets_of
from shardmill.text.word_hashes import (
    BANDS,
    DIGIT,
    FACTORS,
    MARK,
    MULTIPLIER,
    ROWS,
    SHIFTS,
    SPACE,
    SYMBOL,
    UNSPACED,
    folded,
    kind_of,
)

_HALF = np.uint64(32)


class Splitter:
    """Its tables come from the twin's own `folded` and `kind_of`, for just the characters that these texts have."""

    def __init__(self, texts: Texts) -> None:
        self._texts, self._data = texts, np.frombuffer(texts.data, np.uint8)
        present = np.flatnonzero(_present_codes(self._data, texts.starts, texts.stops, sys.maxunicode + 1))
        forms = {character: folded(character) for character in map(chr, present.tolist())}
        lengths = np.zeros(present.max(initial=0) + 1, np.int64)
        lengths[present] = [len(form) for form in forms.values()]
        parts = "".join(forms.values())
        codes, kinds = np.array([ord(part) for part in parts], np.uint64), np.array([*map(kind_of, parts)], np.uint8)
        self._tables = offsets_of(lengths), codes, kinds
        self._most_per_byte = max((-(-len(form) // len(each.encode())) for each, form in forms.items()), default=0)

    def words(self, rows: Array | slice, by_character: bool = False) -> Ragged:
        texts = self._texts.take(rows)
        hashes = np.empty(self._most_per_byte * int(texts.lengths.sum()), np.uint64)
        offsets = _split(self._data, texts.starts, texts.stops, *self._tables, by_character, hashes)
        return Ragged(hashes[: offsets[-1]], offsets)


class RunFinder:
    """A table of the hashes' leading bits rules out most runs, so that few are searched for."""

    def __init__(self, hashes: Array, widths: Array) -> None:
        bits = min(27, len(hashes).bit_length() + 5)
        shift, may_occur = np.uint64(64 - bits), np.zeros(1 << bits, bool)
        may_occur[hashes >> shift] = True
        self._tables = hashes, np.bincount(widths, minlength=1) > 0, may_occur, shift

    def found_in(self, documents: Ragged) -> Array:
        return _find_runs(documents.values, documents.offsets, *self._tables)


def band_hashes(documents: Ragged, widths: Array) -> Array:
    return _band_hashes(documents.values, documents.offsets, widths, FACTORS, SHIFTS, BANDS, ROWS)


@inlined
def _decode(data: Array, at: int) -> tuple[int, int]:
    """The code point that starts here, and where the next one starts."""
    code = np.int64(data[at])
    size = 1
    if code >= 0x80:
        size = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
        code &= 0x7F >> size
        for following in range(at + 1, at + size):
            code = code << 6 | data[following] & 0x3F
    return int(code), at + size


@kernel
def _present_codes(data: Array, starts: Array, stops: Array, code_count: int) -> Array:
    present = np.zeros(code_count, np.bool_)
    for row in range(len(starts)):
        at = starts[row]
        while at < stops[row]:
            code, at = _decode(data, at)
            present[code] = True
    return present


@kernel
def _split(
    data: Array, starts: Array, stops: Array, forms: Array, codes: Array, kinds: Array, by_character: bool, out: Array
) -> Array:
    offsets = np.zeros(len(starts) + 1, np.int64)
    count = 0
    for row in range(len(starts)):
        # `begun_by` is the kind of the open word, or SPACE between words.
        at, begun_by, value = starts[row], SPACE, np.uint64(0)
        follows_digit = follows_symbol = False
        while at < stops[row]:
            code, at = _decode(data, at)
            for part in range(forms[code], forms[code + 1]):
                kind = kinds[part]
                if kind == SYMBOL:
                    follows_symbol = True
                    continue
                if kind == SPACE or (kind == DIGIT and follows_digit and follows_symbol):
                    begun_by = SPACE
                follows_digit, follows_symbol = kind == DIGIT, False
                if kind == SPACE:
                    continue
                continues = kind == MARK or (kind != UNSPACED and begun_by != UNSPACED and not by_character)
                if begun_by == SPACE or not continues:
                    count, begun_by, value = count + 1, kind, np.uint64(0)
                value = (value + codes[part]) * MULTIPLIER
                value ^= value >> _HALF
                out[count - 1] = value
        offsets[row + 1] = count
    return offsets


@kernel
def _find_runs(
    words: Array, offsets: Array, hashes: Array, is_width: Array, may_occur: Array, shift: np.uint64
) -> Array:
    found = np.zeros(len(offsets) - 1, np.bool_)
    for row in range(len(found)):
        for first in range(offsets[row], offsets[row + 1]):
            value = np.uint64(0)
            for width in range(1, min(len(is_width), offsets[row + 1] - first + 1)):
                value = (value + words[first + width - 1]) * MULTIPLIER
                if is_width[width] and may_occur[value >> shift]:
                    found[row] |= hashes[min(int(np.searchsorted(hashes, value)), len(hashes) - 1)] == value
            if found[row]:
                break
    return found


@kernel
def _band_hashes(
    words: Array, offsets: Array, widths: Array, factors: Array, shifts: Array, band_count: int, band_rows: int
) -> Array:
    bands = np.empty((len(widths), band_count), np.uint64)
    signature = np.empty(len(factors), np.uint32)
    for row in range(len(widths)):
        signature[:] = 0xFFFFFFFF
        width = max(1, min(widths[row], offsets[row + 1] - offsets[row]))
        for first in range(offsets[row], offsets[row + 1] - width + 1):
            value = np.uint64(0)
            for at in range(first, first + width):
                value = (value + words[at]) * MULTIPLIER
            shingle = np.uint32(value >> _HALF)
            for each in range(len(signature)):
                signature[each] = min(signature[each], np.uint32(factors[each] * shingle + shifts[each]))
        for band in range(band_count):
            value = np.uint64(band) << _HALF
            for each in range(band * band_rows, (band + 1) * band_rows):
                value = (value + np.uint64(signature[each])) * MULTIPLIER
            bands[row, band] = value
    return bands
