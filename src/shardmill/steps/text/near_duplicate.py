"""The step `near_duplicate`, which --near_dedup adds."""

import numpy as np

from shardmill.ragged import Array
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Compare, Mask, step
from shardmill.text.word_hashes import BANDS

_SHINGLE = 5
# A text with more bytes per word than this has no spaces to speak of.
_LONGEST_MEAN_WORD = 40
# In DNA or digits, five characters recur by chance, and all long texts would look alike.
_SMALL_ALPHABET = 16
_SMALL_ALPHABET_SHINGLE = 21


@step(version=1)
class NearDuplicate(Compare[TextBatch]):
    """Drops a document if an earlier one has nearly the same words, by MinHash."""

    def keys(self, batch: TextBatch) -> tuple[Mask, Array]:
        """Each key is a band: the hash of one part of the document's MinHash signature."""
        band_hashes, sizes = batch.words.routines.band_hashes, batch.texts.lengths
        bands, has_words = np.empty((len(batch), BANDS), np.uint64), np.zeros(len(batch), bool)
        for some, words in batch.words.in_portions():
            has_words[some] = words.lengths > 0
            bands[some] = band_hashes(words, np.full(len(words), _SHINGLE))
            unspaced = some.start + np.flatnonzero(sizes[some] > _LONGEST_MEAN_WORD * words.lengths)
            characters = batch.words.hashes(unspaced, by_character=True)
            alphabets = np.array([len(np.unique(characters[row])) for row in range(len(characters))])
            widths = np.where(alphabets > _SMALL_ALPHABET, _SHINGLE, _SMALL_ALPHABET_SHINGLE)
            bands[unspaced] = band_hashes(characters, widths)
        return has_words, bands[has_words]
