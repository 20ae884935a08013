"""The step `copied`."""

import numpy as np

from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, step
from shardmill.steps.pairs.matching import WordSets, rows_of, sums


@step(version=1)
class Copied(Measure[TextBatch]):
    """Drops a pair if nearly all words of the target also stand in the source."""

    max: float = 0.9

    def measure(self, batch: TextBatch) -> Columns:
        source, target = (side.every for side in batch.words_by_side)
        is_copied = WordSets(source).hold(rows_of(target), target.values)
        return {"copied": sums(target, is_copied) / np.maximum(1, target.lengths)}
