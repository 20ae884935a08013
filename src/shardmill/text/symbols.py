"""Lines of numbered words, turned into tokenized text and into fairseq's symbols."""

from collections.abc import Sequence

import numpy as np

from shardmill.ragged import Ragged, Texts, offsets_of
from shardmill.text.splice import join, spans


def expand(lines: Ragged, parts: Ragged) -> Ragged:
    """Each line with every number in it replaced by that row of `parts`."""
    gathered = parts.take(lines.values)
    return Ragged(gathered.values, gathered.offsets[lines.offsets])


def as_symbols(lines: Ragged, spelt: Sequence[str]) -> tuple[Ragged, list[str]]:
    """fairseq's symbols end at any Unicode whitespace. They are numbered as they appear."""
    numbers: dict[str, int] = {}
    parts = Ragged.from_rows([[numbers.setdefault(symbol, len(numbers)) for symbol in word.split()] for word in spelt])
    return expand(lines, parts), list(numbers)


def as_text(lines: Ragged, spelt: Sequence[str]) -> bytes:
    """Each line's words, as spelt, joined by spaces."""
    words = Texts.from_strings(f"{word} " if word else "" for word in spelt)
    text = expand(lines, Ragged(np.frombuffer(words.data, np.uint8), offsets_of(words.lengths)))
    return join(
        [spans(text.values, text.offsets[:-1], np.maximum(text.lengths - 1, 0)), ord("\n")], np.uint8
    ).values.tobytes()
