"""What the filters need of a shard's words, from either engine."""

from collections.abc import Sequence
from types import ModuleType
from typing import TypedDict

import numpy as np

from shardmill.corpus.filters import plain
from shardmill.corpus.filters.hashing import BANDS
from shardmill.options.common import Engine
from shardmill.ragged import Array, Texts
from shardmill.storage.cache.receipts import Receipt, Sink

_BATCH_BYTES = 1 << 20
_SHINGLE = 5
# A text with more bytes per word than this has no spaces to speak of.
_LONGEST_MEAN_WORD = 40
# In DNA or digits, five characters recur by chance, and all long texts would look alike.
_SMALL_ALPHABET = 16
_SMALL_ALPHABET_SHINGLE = 21
# An evaluation text with fewer words is likely to occur by chance.
FEW_WORDS = 4


class EvaluationFacts(TypedDict):
    # The row of the first text with fewer than FEW_WORDS words, or nothing.
    first_short: list[int]


def _routines(engine: Engine) -> ModuleType:
    if engine == "reference":
        return plain
    from shardmill.corpus.filters import kernels

    return kernels


def store_runs(sink: Sink, texts: Texts, rows: Array, width: int, engine: Engine) -> EvaluationFacts:
    """The `hashes` of the runs of words in evaluation texts, and the `widths` that occur. A short text is one run."""
    words = _routines(engine).Splitter(texts).words(slice(None))
    runs = [plain.run_hashes(words[row], width) for row in range(len(words))]
    sink.array("hashes", np.unique(np.concatenate([np.zeros(0, np.uint64), *runs])))
    lengths = words.lengths
    sink.array("widths", np.unique(np.minimum(lengths[lengths > 0], width)))
    return {"first_short": rows[(lengths > 0) & (lengths < min(FEW_WORDS, width))][:1].tolist()}


def overlapping(texts: Texts, evaluation: Sequence[Receipt], engine: Engine) -> Array:
    """Which texts hold one of the runs that `store_runs` has stored."""
    routines, found = _routines(engine), np.zeros(len(texts), bool)
    hashes, widths = (np.sort(np.concatenate([part[name] for part in evaluation])) for name in ("hashes", "widths"))
    splitter, finder = routines.Splitter(texts), routines.RunFinder(hashes, np.unique(widths))
    for batch in texts.batches(_BATCH_BYTES):
        found[batch] = finder.found_in(splitter.words(batch))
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
