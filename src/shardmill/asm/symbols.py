"""Lines of numbered words, turned into tokenized text and into fairseq's symbols."""

from collections.abc import Sequence

import numpy as np

from shardmill.asm.word_table import expand
from shardmill.ragged import Ragged, Texts, offsets_of


def as_symbols(lines: Ragged, spelt: Sequence[str], tuned: bool) -> tuple[Ragged, list[str]]:
    """fairseq's symbols end at any Unicode whitespace. They are numbered as they appear."""
    numbers: dict[str, int] = {}
    rows = [[numbers.setdefault(symbol, len(numbers)) for symbol in word.split()] for word in spelt]
    parts = Ragged.from_rows(rows, np.uint16 if len(numbers) <= 1 << 16 else np.int32)
    return expand(lines, parts, tuned), list(numbers)


def as_text(lines: Ragged, spelt: Sequence[str], tuned: bool) -> bytes:
    """Each line's words, as spelt, joined by spaces."""
    words = Texts.from_strings(f"{word} " if word else "" for word in spelt)
    text = expand(lines, Ragged(np.frombuffer(words.data, np.uint8), offsets_of(words.lengths)), tuned)
    # A line's last space becomes its end. An empty line has none, so it gets a byte of its own.
    stops, empty = text.offsets[1:], text.lengths == 0
    text.values[stops[~empty] - 1] = ord("\n")
    return (np.insert(text.values, stops[empty], ord("\n")) if empty.any() else text.values).tobytes()
