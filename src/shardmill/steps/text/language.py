"""The step `language` for documents."""

from collections.abc import Sequence
from dataclasses import field, replace
from pathlib import Path

import numpy as np

from shardmill.readers.text.base import TextBatch, some_names
from shardmill.steps.base import Columns, Measure, Rule, Step, step
from shardmill.text.languages import UNKNOWN, fasttext_file, fasttext_labels, fasttext_scores, identify, known_language


@step(version=1)
class Language(Measure[TextBatch]):
    """Drops a document that is not clearly in one of the languages to `keep`. Needs the `clean` extra."""

    languages: tuple[str, ...] = field(default=("en",), metadata={"key": "keep"})
    min_score: float = 0.65
    # A fastText model, in place of CLD2.
    model: Path | None = None

    verdict_settings = ("languages",)
    adds = ("language",)

    def settled(self, earlier: Sequence[Step]) -> list[Step]:
        if not self.model:
            return [replace(self, languages=tuple(known_language(each, "--steps language") for each in self.languages))]
        model = fasttext_file(self.model, "--steps language")
        if unknown := [each for each in self.languages if each not in fasttext_labels(model)]:
            raise ValueError(f"the model has no label `{unknown[0]}`. It has: {some_names(fasttext_labels(model))}")
        return [replace(self, model=model)]

    def measure(self, batch: TextBatch) -> Columns:
        if self.model:
            found = [next(iter(each.items()), (UNKNOWN, 0.0)) for each in fasttext_scores(self.model, batch.strings, 1)]
        else:
            found = list(map(identify, batch.texts.as_bytes()))
        languages, scores = zip(*found, strict=True)
        return {"language": np.array(languages), "score": np.array(scores)}

    def rules(self, columns: Columns) -> list[Rule]:
        return [
            Rule("keep", columns["language"], ~np.isin(columns["language"], self.languages)),
            *super().rules(columns),
        ]
