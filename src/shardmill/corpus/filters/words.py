"""What the filters need of a shard's words, from either engine."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from shardmill.corpus.filters import plain
from shardmill.corpus.filters.hashing import BANDS
from shardmill.options.common import Engine
from shardmill.ragged import Array, Texts, is_among
from shardmill.storage.cache import Receipt, Sink

_BATCH_BYTES = 1 << 20
_SHINGLE = 5
# A text with more bytes per word than this has no spaces to speak of.
_LONGEST_MEAN_WORD = 40
# In DNA or digits, five characters recur by chance, and all long texts would look alike.
_SMALL_ALPHABET = 16
_SMALL_ALPHABET_SHINGLE = 21
# An evaluation text with fewer words is likely to occur by chance.
_FEW_WORDS = 4


def _routines(engine: Engine) -> ModuleType:
    if engine == "reference":
        return plain
    from shardmill.corpus.filters import kernels

    return kernels


def store_runs(sink: Sink, texts: Texts, width: int, engine: Engine) -> None:
    """The `hashes` of the runs of words in evaluation texts, and the `widths` that occur. A short text is one run.

    A text of very few words is stored apart, among the `wholes` that only a whole document can match.
    """
    words = _routines(engine).Splitter(texts).words(slice(None))
    is_whole = words.lengths < min(_FEW_WORDS, width)
    for name, chosen in ("wholes", is_whole), ("hashes", ~is_whole):
        runs = [plain.run_hashes(words[row], width) for row in np.flatnonzero(chosen).tolist()]
        sink.array(name, np.unique(np.concatenate([np.zeros(0, np.uint64), *runs])))
    sink.array("widths", np.unique(np.minimum(words.lengths[~is_whole], width)))


def overlapping(texts: Texts, evaluation: Sequence[Receipt], engine: Engine) -> Array:
    """Which texts hold one of the runs that `store_runs` has stored, or are one of its wholes."""
    routines, found = _routines(engine), np.zeros(len(texts), bool)
    hashes, widths, wholes = (
        np.sort(np.concatenate([part[name] for part in evaluation])) for name in ("hashes", "widths", "wholes")
    )
    splitter, finder = routines.Splitter(texts), routines.RunFinder(hashes, np.unique(widths))
    for batch in texts.batches(_BATCH_BYTES):
        words = splitter.words(batch)
        found[batch] = finder.found_in(words)
        for length in range(1, _FEW_WORDS):
            rows = np.flatnonzero(words.lengths == length)
            found[batch.start + rows] |= is_among(plain.row_hashes(words.take(rows).values.reshape(-1, length)), wholes)
    return found


def bands_of(texts: Texts, engine: Engine) -> tuple[Array, Array]:
    """Which texts have a word, and the hashes of those texts' MinHash bands."""
    routines = _routines(engine)
    splitter, sizes = routines.Splitter(texts), texts.lengths
    bands, has_words = np.empty((len(texts), BANDS), np.uint64), np.zeros(len(texts), bool)
    for batch in texts.batches(_BATCH_BYTES):
        words = splitter.words(batch)
        has_words[batch] = words.lengths > 0
        bands[batch] = routines.band_hashes(words, np.full(len(words), _SHINGLE))
        unspaced = batch.start + np.flatnonzero(sizes[batch] > _LONGEST_MEAN_WORD * words.lengths)
        characters = splitter.words(unspaced, by_character=True)
        alphabets = np.array([len(np.unique(characters[row])) for row in range(len(characters))])
        widths = np.where(alphabets > _SMALL_ALPHABET, _SHINGLE, _SMALL_ALPHABET_SHINGLE)
        bands[unspaced] = routines.band_hashes(characters, widths)
    return has_words, bands[has_words]
