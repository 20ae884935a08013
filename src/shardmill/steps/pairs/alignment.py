"""The step `alignment`.

From a sample of the corpus it learns each word's likeliest translations, and how often one of them stands in the other
side: in the sample's pairs, and in pairs that are put together by chance. Each word of a pair is then evidence for or
against. A word that it does not know is weak evidence, so short and unusual pairs get the benefit of the doubt.
"""

from typing import Any

import numpy as np

from shardmill.ragged import Array, Ragged
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, step
from shardmill.steps.pairs.matching import WordSets, entries_of, rows_of, sums

_TRANSLATIONS = 2
_FEWEST_TIMES = 3
# The table of words that occur together grows with the square of a text's length.
_LONGEST_LEARNED = 60
_WORDS_AT_ONCE = 1024
_LEARNED = ("words", "translations", "if_found", "if_missing")


@step(version=1)
class Alignment(Measure[TextBatch]):
    """Drops a pair whose sides are unlikely to translate each other, by a lexicon that is learned from the corpus.

    The score is the log of how much likelier the pair's words are in a translation than in unrelated text.
    """

    min_score: float = -8.0

    learns = True

    def learn(self, sample: TextBatch) -> Columns:
        sides = [side.every for side in sample.words_by_side]
        short = np.flatnonzero(np.maximum(*(side.lengths for side in sides)) <= _LONGEST_LEARNED)
        source, target = (side.take(short) for side in sides)
        directions = _lexicon(source, target), _lexicon(target, source)
        return {
            f"{name}{n}": array for n, each in enumerate(directions) for name, array in zip(_LEARNED, each, strict=True)
        }

    def measure(self, batch: TextBatch) -> Columns:
        sides, scores = [side.every for side in batch.words_by_side], np.zeros(len(batch))
        for n, (own, other) in enumerate([sides, sides[::-1]]):
            words, translations, if_found, if_missing = (batch.learned[f"{name}{n}"] for name in _LEARNED)
            entries = entries_of(words, own.values)
            scores += sums(
                own, np.where(_found(own, other, translations[entries]), if_found[entries], if_missing[entries])
            )
        return {"score": scores.round(6)}


def _found(own: Ragged, other: Ragged, translations: Array) -> Array:
    """Whether each word, or one of its translations, stands in the other side."""
    sets, rows = WordSets(other), rows_of(own)
    found = sets.hold(rows, own.values)
    for column in translations.T:
        left = np.flatnonzero(~found & (column > 0))
        found[left] = sets.hold(rows[left], column[left])
    return found


def _lexicon(own: Ragged, other: Ragged) -> tuple[Array, Array, Array, Array]:
    (words, occurrences), (others, other_occurrences) = _occurrences(own), _occurrences(other)
    times, other_times = occurrences.sum(axis=0), other_occurrences.sum(axis=0)
    translations, by_word = np.zeros((len(words), _TRANSLATIONS), np.uint64), occurrences.T.tocsr()
    for first in range(0, len(words), _WORDS_AT_ONCE):
        together = (by_word[first : first + _WORDS_AT_ONCE] @ other_occurrences).tocoo()
        rows, columns, counts = (each[together.data >= _FEWEST_TIMES] for each in (*together.coords, together.data))
        # By Dice's coefficient.
        order = np.lexsort((columns, -counts / (times[first + rows] + other_times[columns]), rows))
        rows, columns = rows[order], columns[order]
        ranks = np.arange(len(rows)) - rows.searchsorted(rows)
        translations[first + rows[ranks < _TRANSLATIONS], ranks[ranks < _TRANSLATIONS]] = others[
            columns[ranks < _TRANSLATIONS]
        ]
    is_known = translations[:, 0] > 0
    words = np.append(np.uint64(0), words[is_known])
    translations = np.vstack([np.zeros(_TRANSLATIONS, np.uint64), translations[is_known]])

    entries = entries_of(words, own.values)
    by_chance = other.take(np.random.default_rng(0).permutation(len(other)))
    seen, hits, chance_hits = (
        np.bincount(entries, weights, len(words))
        for weights in (None, _found(own, other, translations[entries]), _found(own, by_chance, translations[entries]))
    )
    # The translations were chosen for these very hits, so a rare word's are discounted.
    chance = (chance_hits + 0.5) / (seen + 10)
    rate = np.maximum(hits / (seen + _FEWEST_TIMES), chance)
    return words, translations, np.log(rate / chance), np.log((1 - rate) / (1 - chance))


def _occurrences(texts: Ragged) -> tuple[Array, Any]:
    """The words that are not too rare, and a sparse table that tells which texts have them."""
    from scipy.sparse import csr_array

    words, columns, counts = np.unique(texts.values, return_inverse=True, return_counts=True)
    table = csr_array((np.ones(len(columns), bool), (rows_of(texts), columns)), shape=(len(texts), len(words)))
    return words[counts >= _FEWEST_TIMES], table[:, np.flatnonzero(counts >= _FEWEST_TIMES)].astype(np.int32)
