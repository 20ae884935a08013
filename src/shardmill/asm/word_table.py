"""Each line as numbers into a list of distinct words, so that later steps handle each word once."""

import re

from shardmill.ragged import Ragged, Texts
from shardmill.text.engines import SMALLEST_TUNED_BYTES

_RUN = re.compile(rb"\w+|\W+")


def number_words(texts: Texts, tuned: bool, cut: bool = False) -> tuple[Ragged, list[str]]:
    """Words are numbered as they appear. ASCII whitespace ends one, for tokenizers and fairseq alike.

    With `cut`, each plain word is first split as the assembly pre-tokenizer would, which leaves far fewer to number.
    """
    if tuned and len(texts.data) >= SMALLEST_TUNED_BYTES:
        from shardmill.asm.word_table_kernel import number_words_tuned

        return number_words_tuned(texts, cut)
    numbers: dict[bytes, int] = {}
    rows = []
    for start, stop in zip(texts.starts.tolist(), texts.stops.tolist(), strict=True):
        words = texts.data[start:stop].split()
        if cut:
            words = [piece for word in words for piece in _pieces(word)]
        rows.append([numbers.setdefault(word, len(numbers)) for word in words])
    return Ragged.from_rows(rows), [word.decode() for word in numbers]


def is_plain(word: str) -> bool:
    """Whether a word can be cut without Unicode's tables, and without breaking an @@UNK@@."""
    return word.isascii() and "@U" not in word


def expand(lines: Ragged, parts: Ragged, tuned: bool) -> Ragged:
    """Each line with every number in it replaced by that row of `parts`."""
    if tuned and lines.values.nbytes >= SMALLEST_TUNED_BYTES:
        from shardmill.asm.word_table_kernel import expand_tuned

        return expand_tuned(lines, parts)
    gathered = parts.take(lines.values)
    return Ragged(gathered.values, gathered.offsets[lines.offsets])


def _pieces(word: bytes) -> list[bytes]:
    if not is_plain(word.decode()):
        return [word]
    pieces = []
    for run in _RUN.findall(word):
        pieces += [bytes([byte]) for byte in run] if run.startswith(b"0x") or run.isdigit() else [run]
    return pieces
