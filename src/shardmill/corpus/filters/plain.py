"""Words, runs of words and MinHash in plain Python and NumPy: the twin of `kernels`."""

import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardmill.corpus.filters.characters import DIGIT, LETTER, MARK, SYMBOL, UNSPACED, folded, kind_of
from shardmill.corpus.filters.hashing import BANDS, FACTORS, MULTIPLIER, ROWS, SHIFTS
from shardmill.ragged import Array, Ragged, Texts, is_among

_WORD = re.compile(f"{UNSPACED}{MARK}*|[{LETTER}{DIGIT}{MARK}]+")
_CHARACTER = re.compile(f"[{UNSPACED}{LETTER}{DIGIT}]{MARK}*|{MARK}+")
_BETWEEN_DIGITS = re.compile(f"(?<={DIGIT}){SYMBOL}(?={SYMBOL}*{DIGIT})")


class Splitter:
    """Turns texts into the hashes of their words."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts

    def words(self, rows: Array | slice, by_character: bool = False) -> Ragged:
        pattern = _CHARACTER if by_character else _WORD
        hashes = []
        for text in self._texts.take(rows).strings():
            text = _without_symbols("".join(map(folded, text)))
            hashes.append([_word_hash(text[word.start() : word.end()]) for word in pattern.finditer(_kinds(text))])
        return Ragged.from_rows(hashes, np.uint64)


def _kinds(text: str) -> str:
    return "".join(str(kind_of(character)) for character in text)


def _without_symbols(text: str) -> str:
    gaps = {gap.start() for gap in _BETWEEN_DIGITS.finditer(_kinds(text))}
    return "".join(" " if at in gaps else "" if kind_of(each) == SYMBOL else each for at, each in enumerate(text))


def _word_hash(word: str) -> int:
    value = 0
    for character in word:
        value = (value + ord(character)) * int(MULTIPLIER) % 2**64
        value ^= value >> 32
    return value


def run_hashes(words: Array, width: int) -> Array:
    """The hash of every `width` words in a row. Fewer words than that are one run."""
    if not len(words):
        return words
    return row_hashes(sliding_window_view(words, min(width, len(words))))


def row_hashes(runs: Array) -> Array:
    hashes = np.zeros(len(runs), np.uint64)
    for column in runs.T:
        hashes = (hashes + column) * MULTIPLIER
    return hashes


class RunFinder:
    """Looks for runs of words, given their sorted hashes and the widths that occur among them."""

    def __init__(self, hashes: Array, widths: Array) -> None:
        self._hashes, self._widths = hashes, widths.tolist()

    def found_in(self, documents: Ragged) -> Array:
        return np.array([self._is_in(documents[row]) for row in range(len(documents))], bool)

    def _is_in(self, words: Array) -> bool:
        widths = (width for width in self._widths if width <= len(words))
        return any(is_among(run_hashes(words, width), self._hashes).any() for width in widths)


def band_hashes(documents: Ragged, widths: Array) -> Array:
    """For each document, the hashes of the bands of its MinHash signature, with shingles of its own width."""
    signatures = np.full((len(documents), BANDS * ROWS), 2**32 - 1, np.uint32)
    for row, signature in enumerate(signatures):
        shingles = (run_hashes(documents[row], int(widths[row])) >> np.uint64(32)).astype(np.uint32)
        for first in range(0, len(shingles), 4096):
            permuted = shingles[first : first + 4096, None] * FACTORS + SHIFTS
            np.minimum(signature, permuted.min(axis=0), out=signature)
    # Each starts from its own number, so that one band never matches another.
    bands = np.tile(np.arange(BANDS, dtype=np.uint64) << np.uint64(32), (len(documents), 1))
    for place in range(ROWS):
        bands = (bands + signatures[:, place::ROWS]) * MULTIPLIER
    return bands
