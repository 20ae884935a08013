"""The step that --exclude adds for documents and conversations."""

import numpy as np

from shardmill.ragged import is_among
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Lookup, Mask, step
from shardmill.text.word_hashes import row_hashes, run_hashes

# An evaluation text with fewer words is likely to occur by chance, so it matches only a whole document.
_FEW_WORDS = 4


@step(version=1)
class Excluded(Lookup[TextBatch]):
    """Drops a document that shares a run of words with an evaluation set of --exclude."""

    ngram: int

    def index(self, batch: TextBatch) -> Columns:
        """The `hashes` and `widths` of the runs, of which a short text is one, and the `wholes` of very few words."""
        words = batch.words.hashes(slice(None))
        is_whole = words.lengths < min(_FEW_WORDS, self.ngram)
        index = {"widths": np.unique(np.minimum(words.lengths[~is_whole], self.ngram))}
        for name, chosen in ("wholes", is_whole), ("hashes", ~is_whole):
            runs = [run_hashes(words[row], self.ngram) for row in np.flatnonzero(chosen).tolist()]
            index[name] = np.unique(np.concatenate([np.zeros(0, np.uint64), *runs]))
        return index

    def look_up(self, batch: TextBatch, index: Columns) -> Mask:
        finder = batch.words.routines.RunFinder(index["hashes"], np.unique(index["widths"]))
        found = np.zeros(len(batch), bool)
        for some, words in batch.words.in_portions():
            found[some] = finder.found_in(words)
            for length in range(1, _FEW_WORDS):
                rows = np.flatnonzero(words.lengths == length)
                hashes = row_hashes(words.take(rows).values.reshape(-1, length))
                found[some.start + rows] |= is_among(hashes, index["wholes"])
        return found
