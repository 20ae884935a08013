"""The step `classifier`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shardmill.readers.text.base import TextBatch, some_names
from shardmill.steps.base import Columns, Measure, Step, step
from shardmill.text.languages import fasttext_file, fasttext_labels, fasttext_scores


@step(version=1)
class Classifier(Measure[TextBatch]):
    """Drops a document to which a fastText `model` gives too low a probability of `label`. Needs the `clean` extra."""

    model: Path
    label: str
    min: float = 0.5

    def settled(self, earlier: Sequence[Step]) -> list[Step]:
        model, label = fasttext_file(self.model, "--steps classifier"), self.label.removeprefix("__label__")
        if label not in fasttext_labels(model):
            raise ValueError(f"the model has no label `{label}`. It has: {some_names(fasttext_labels(model))}")
        return [replace(self, model=model, label=label)]

    def measure(self, batch: TextBatch) -> Columns:
        return {
            "classifier": np.array(
                [each.get(self.label, 0) for each in fasttext_scores(self.model, batch.strings)], float
            )
        }
