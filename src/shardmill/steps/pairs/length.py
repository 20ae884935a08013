"""The steps on the lengths of a pair's sides: `length` and `ratio`."""

import numpy as np

from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, step

# Added to both sides, in bytes of the source, since short texts differ more by chance.
_SMOOTHING = 20


@step(version=1)
class Length(Measure[TextBatch]):
    """Drops a pair if either side has very few or very many words."""

    min_words: int = 1
    max_words: int = 250

    def measure(self, batch: TextBatch) -> Columns:
        return {"words": np.column_stack([side.every.lengths for side in batch.words_by_side])}


@step(version=1)
class Ratio(Measure[TextBatch]):
    """Drops a pair whose sides' lengths differ over `max` times as much as is usual for the two languages."""

    max: float = 1.8

    learns = True

    def __post_init__(self) -> None:
        if self.max < 1:
            raise ValueError("max must be at least 1: it is the longer side over the shorter")

    def learn(self, sample: TextBatch) -> Columns:
        source, target = (side.lengths for side in sample.sides)
        return {"usual": np.array([np.median(target / source) if len(sample) else 1.0])}

    def measure(self, batch: TextBatch) -> Columns:
        source, target = (side.lengths for side in batch.sides)
        ratios = (source + _SMOOTHING) / (target / batch.learned["usual"] + _SMOOTHING)
        return {"ratio": np.maximum(ratios, 1 / ratios)}
