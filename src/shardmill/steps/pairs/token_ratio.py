"""The step that --max_ratio adds."""

import numpy as np

from shardmill.steps.base import Columns, Measure, Tokenized, step


@step(version=1)
class Ratio(Measure[Tokenized]):
    """Drops a pair if one side has more than `max` times as many tokens as the other."""

    max: float = 3.0

    runs_on_tokens = True

    def __post_init__(self) -> None:
        if self.max < 1:
            raise ValueError("max must be at least 1: it is the longer side over the shorter")

    def measure(self, batch: Tokenized) -> Columns:
        shorter, longer = np.sort(batch.records["lengths"]).T
        # --legacy keeps pairs with an empty side. Their ratio is infinite, unless both sides are empty.
        with np.errstate(divide="ignore"):
            return {"ratio": np.maximum(longer, 1) / np.where(longer, shorter, 1)}
