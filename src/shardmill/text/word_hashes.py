"""Words as hashes, runs of words and MinHash, in plain Python and NumPy. `word_hashes_kernel` is the compiled twin.

The two share the constants here. Changing one changes the results of the steps that use them.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from importlib import import_module

import numpy as np
import xxhash
from numpy.lib.stride_tricks import sliding_window_view

from shardmill.ragged import Array, Ragged, Texts, is_among

# A mark, such as an accent, belongs to what precedes it. An unspaced character is a word of its own.
# A symbol, which may be punctuation, is left out, but it ends the word if it stands between two digits.
SPACE, LETTER, MARK, UNSPACED, DIGIT, SYMBOL = range(6)

_UNSPACED_SCRIPTS = [
    range(0x0E00, 0x10A0),  # Thai, Lao, Tibetan, Myanmar
    range(0x1780, 0x1800),  # Khmer
    range(0x3005, 0x3130),  # kana, Bopomofo
    range(0x31F0, 0x3200),  # more kana
    range(0x3400, 0xA4D0),  # Han, Yi
    range(0xF900, 0xFB00),  # more Han
    range(0x20000, 0x40000),
]
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)


@cache
def folded(character: str) -> str:
    """In lower case and with its accents apart. Nothing is left of an invisible character."""
    if kind_of(character) == SYMBOL:
        return character
    parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(part for part in parts if not _is_invisible(part))


@cache
def kind_of(character: str) -> int:
    """For a character that `folded` has returned."""
    if character.isspace():
        return SPACE
    if (category := unicodedata.category(character)[0]) in "MPS":
        return MARK if category == "M" else SYMBOL
    if any(ord(character) in script for script in _UNSPACED_SCRIPTS):
        return UNSPACED
    return DIGIT if character.isdecimal() else LETTER


def _is_invisible(character: str) -> bool:
    is_control = unicodedata.category(character) in ("Cc", "Cf") and not character.isspace()
    return is_control or ord(character) in _VARIATION_SELECTORS


# The hash of a sequence is built as `(hash + item) * MULTIPLIER`, in 64 bits.
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

# Two documents with Jaccard similarity s share a band with probability 1 - (1 - s**ROWS)**BANDS.
# That is 98.4% at 0.9, 51% at 0.8 and 0.1% at 0.5.
BANDS = 16
ROWS = 14

_RANDOM = np.array([xxhash.xxh32_intdigest(b"%d" % number) for number in range(2 * BANDS * ROWS)], np.uint32)
# Each of MinHash's permutations is `factor * shingle + shift`, in 32 bits. An odd factor makes that one to one.
FACTORS = _RANDOM[::2] | np.uint32(1)
SHIFTS = _RANDOM[1::2].copy()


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
            hashes.append([word_hash(text[word.start() : word.end()]) for word in pattern.finditer(_kinds(text))])
        return Ragged.from_rows(hashes, np.uint64)


def _kinds(text: str) -> str:
    return "".join(str(kind_of(character)) for character in text)


def _without_symbols(text: str) -> str:
    gaps = {gap.start() for gap in _BETWEEN_DIGITS.finditer(_kinds(text))}
    return "".join(" " if at in gaps else "" if kind_of(each) == SYMBOL else each for at, each in enumerate(text))


def word_hash(word: str) -> int:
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


class Words:
    """The words of some texts. Case, accents' composition and punctuation make no difference to a word."""

    def __init__(self, texts: Texts, engine: str) -> None:
        self._texts = texts
        # This module, or its twin.
        self.routines = import_module(__name__ if engine == "reference" else f"{__name__}_kernel")
        self.hashes: Callable[..., Ragged] = self.routines.Splitter(texts).words

    def in_portions(self) -> Iterator[tuple[slice, Ragged]]:
        """The hashes of about a megabyte of text at a time, since they are larger than the text."""
        return ((some, self.hashes(some)) for some in self._texts.batches(1 << 20))

    @cached_property
    def every(self) -> Ragged:
        """The hashes of all texts at once, for steps that share them."""
        return self.hashes(slice(None))

    @cached_property
    def counts(self) -> Array:
        """The number of words in each text."""
        if "every" in vars(self):
            return self.every.lengths
        return np.concatenate([np.zeros(0, np.int64), *(words.lengths for _, words in self.in_portions())])
