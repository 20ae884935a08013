"""The step `length` for documents."""

from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, step


@step(version=1)
class Length(Measure[TextBatch]):
    """Drops a document that has very few or very many words."""

    min_words: int = 50
    max_words: int = 100_000

    def measure(self, batch: TextBatch) -> Columns:
        return {"words": batch.words.counts}
