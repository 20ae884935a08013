"""The step `noise`."""

import re

import numpy as np

from shardmill.ragged import Array, Texts
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Columns, Measure, step

_NO_LETTERS = bytes(byte for byte in range(0x80) if not chr(byte).isalpha() and chr(byte) != " ")
_MARKUP = re.compile(rb"</?[A-Za-z][^<>]{0,300}>|&#?\w{2,8};")
# The replacement character, and UTF-8 that was read as Latin-1 or cp1252.
_BROKEN = re.compile("\ufffd|[ÃÂÐÑ][\x80-\xbf]|â€")
_MAY_BE_BROKEN = re.compile(rb"\xef\xbf\xbd|\xc3[\x82\x83\x90\x91]\xc2|\xc3\xa2\xe2\x82\xac")


@step(version=1)
class Noise(Measure[TextBatch]):
    """Drops a pair if a side is mostly markup, digits and symbols, or has characters of a broken encoding."""

    max_symbols: float = 0.5
    max_broken_characters: int = 0

    def measure(self, batch: TextBatch) -> Columns:
        return {
            "symbols": np.column_stack(list(map(_symbols, batch.sides))),
            "broken_characters": np.column_stack(list(map(_broken, batch.sides))),
        }


def _symbols(texts: Texts) -> Array:
    """As a share of the bytes. Whatever is not ASCII counts as letters."""
    bare = (_MARKUP.sub(b"", text) if b"<" in text or b"&" in text else text for text in texts.as_bytes())
    shares: Array = 1 - np.array([len(text.translate(None, _NO_LETTERS)) for text in bare]) / np.maximum(
        1, texts.lengths
    )
    return shares


def _broken(texts: Texts) -> list[int]:
    return [len(_BROKEN.findall(text.decode())) if _MAY_BE_BROKEN.search(text) else 0 for text in texts.as_bytes()]
