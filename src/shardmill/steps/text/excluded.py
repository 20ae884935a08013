"""The step that --exclude adds for documents and conversations."""

import numpy as np

from shardmill.ragged import Array, is_among
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Lookup, step
from shardmill.text.word_hashes import row_hashes, run_hashes

# An evaluation text with fewer words is likely to occur by chance, so it matches only a whole document.
_FEW_WORDS = 4


@step(version=1)
class Excluded(Lookup[TextBatch]):
    """Drops a document that shares a run of words with an evaluation set of --exclude."""

    ngram: int

    def index(self, batch: TextBatch) -> Columns:
        """The `hashes` and `widths` of the runs. A short text is one run, and one of very few words has no width."""
        words = batch.words.hashes(slice(None))
        runs = [run_hashes(words[row], self.ngram) for row in range(len(words))]
        hashes, firsts = np.unique(np.concatenate([np.zeros(0, np.uint64), *runs]), return_index=True)
        widths = np.minimum(words.lengths[words.lengths >= min(_FEW_WORDS, self.ngram)], self.ngram)
        rows = np.repeat(batch.rows, list(map(len, runs)))[firsts]
        return {"hashes": hashes, "rows": rows, "widths": np.unique(widths)}

    def look_up(self, batch: TextBatch, index: Columns) -> Array:
        hashes, widths = index["hashes"], np.unique(index["widths"])
        finder, found = batch.words.routines.RunFinder(hashes, widths), np.zeros(len(batch), np.uint64)
        for some, words in batch.words.in_portions():
            for length in range(1, _FEW_WORDS):
                rows = np.flatnonzero(words.lengths == length)
                whole = row_hashes(words.take(rows).values.reshape(-1, length))
                found[some.start + rows] = whole * is_among(whole, hashes)
            for row in np.flatnonzero(finder.found_in(words)).tolist():
                runs = (run_hashes(words[row], width) for width in widths[widths <= len(words[row])][::-1].tolist())
                found[some.start + row] = next(run for each in runs for run in each[is_among(each, hashes)])
        return found
