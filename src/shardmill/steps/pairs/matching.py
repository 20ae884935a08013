"""Which words of a text occur in its partner, for all pairs of a batch at once."""

import numpy as np

from shardmill.ragged import Array, Ragged, is_among
from shardmill.text.word_hashes import MULTIPLIER


def rows_of(words: Ragged) -> Array:
    return np.repeat(np.arange(len(words), dtype=np.uint64), words.lengths)


class WordSets:
    def __init__(self, words: Ragged) -> None:
        self._keys = np.sort(_keys(rows_of(words), words.values))

    def hold(self, rows: Array, words: Array) -> Array:
        """Whether the text in each row has that word."""
        return is_among(_keys(rows, words), self._keys)


def _keys(rows: Array, words: Array) -> Array:
    """A row's keys lie together, so that looking them up stays in the processor's cache."""
    keys: Array = rows << np.uint64(36) | (words * MULTIPLIER) >> np.uint64(28)
    return keys


def sums(words: Ragged, values: Array) -> Array:
    """Over each text's words."""
    return np.bincount(rows_of(words).astype(np.int64), values, len(words))


def entries_of(words: Array, wanted: Array) -> Array:
    """The first entry, whose word is 0, stands for every word that is not known."""
    at = words.searchsorted(wanted).clip(max=len(words) - 1)
    entries: Array = at * (words[at] == wanted)
    return entries
