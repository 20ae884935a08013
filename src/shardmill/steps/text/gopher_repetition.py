"""The step `gopher_repetition`, with the thresholds of Rae et al. (2021), table A1."""

import re

import numpy as np

from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, step
from shardmill.text.prose import REPEATED_SIZES, TOP_SIZES, repeats_among

_BLANK_LINES = re.compile("\n\n+")


@step(version=1)
class GopherRepetition(Measure[TextBatch]):
    """Drops a document of which too large a share is repeated paragraphs, lines or runs of words."""

    max_repeated_paragraphs: float = 0.3
    max_repeated_paragraph_characters: float = 0.2
    max_repeated_lines: float = 0.3
    max_repeated_line_characters: float = 0.2
    max_top_2_gram: float = 0.2
    max_top_3_gram: float = 0.18
    max_top_4_gram: float = 0.16
    max_repeated_5_grams: float = 0.15
    max_repeated_6_grams: float = 0.14
    max_repeated_7_grams: float = 0.13
    max_repeated_8_grams: float = 0.12
    max_repeated_9_grams: float = 0.11
    max_repeated_10_grams: float = 0.1

    def measure(self, batch: TextBatch) -> Columns:
        characters = np.array(list(map(len, batch.strings)))
        names = [*(f"top_{size}_gram" for size in TOP_SIZES), *(f"repeated_{size}_grams" for size in REPEATED_SIZES)]
        columns = dict(zip(names, batch.prose.repetition().T / characters, strict=True))
        for name, split in ("paragraph", _paragraphs), ("line", _lines):
            parts, repeats, repeated = np.array(
                [(len(each), *repeats_among(each)) for each in map(split, batch.strings)]
            ).T
            columns |= {
                f"repeated_{name}s": repeats / np.maximum(1, parts),
                f"repeated_{name}_characters": repeated / characters,
            }
        return columns


def _paragraphs(text: str) -> list[str]:
    return _BLANK_LINES.split(text.strip()) if "\n\n" in text else [text]


def _lines(text: str) -> list[str]:
    return list(filter(None, text.split("\n")))
