"""The step `fineweb_quality`, with the thresholds of Penedo et al. (2024), section 3.6."""

import numpy as np

from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, step
from shardmill.text.prose import SENTENCE_ENDS, repeats_among

_SHORT_LINE = 30


@step(version=1)
class FinewebQuality(Measure[TextBatch]):
    """Drops a document whose lines seldom end in punctuation, are short or repeated, or are mostly a list."""

    min_punctuated_lines: float = 0.12
    max_short_lines: float = 0.67
    max_repeated_line_characters: float = 0.01
    max_line_breaks_per_word: float = 0.3

    def measure(self, batch: TextBatch) -> Columns:
        punctuated, short, repeated, breaks = np.array(list(map(_of_lines, batch.strings))).T
        return {
            "punctuated_lines": punctuated,
            "short_lines": short,
            "repeated_line_characters": repeated,
            "line_breaks_per_word": batch.prose.per_word(breaks),
        }


def _of_lines(text: str) -> tuple[float, float, float, int]:
    every_line = text.replace("\r\n", "\n").split("\n") if "\r" in text else text.split("\n")
    lines, breaks = list(filter(str.strip, every_line)) or [" "], len(every_line) - 1
    punctuated = len([line for line in lines if line[-1] in SENTENCE_ENDS])
    short = len([line for line in lines if len(line) <= _SHORT_LINE])
    return punctuated / len(lines), short / len(lines), repeats_among(lines)[1] / max(1, len(text) - breaks), breaks
