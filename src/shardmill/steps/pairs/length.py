"""The step `length` for pairs."""

import numpy as np

from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, step


@step(version=1)
class Length(Measure[TextBatch]):
    """Drops a pair if either side has very few or very many words."""

    min_words: int = 1
    max_words: int = 250

    def measure(self, batch: TextBatch) -> Columns:
        return {"words": np.column_stack([side.every.lengths for side in batch.words_by_side])}
