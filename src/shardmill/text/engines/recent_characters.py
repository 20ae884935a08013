"""The characters on which gigatoken and tokenizers differ, because their Unicode tables are of different ages.

gigatoken knows Unicode 17. tokenizers has its letter classes from 16, and its normal forms from 9. A test goes through
every code point to hold that this list is complete. None of them is common in any script.
"""

from functools import cache

import numpy as np

from shardmill.ragged import Array, Texts

_RANGES = """
    37E 7FD 88F 897-89F 8CA-8D3 9FE C3C C5C CDC D3B-D3C EBA 1715 1ABF-1AEB 1DF6-1DFA 1FEF 212A A7CE-A7F1 A82C
    10940-10959 10D24-11F42 1612F-18DF2 1E08F-1E6FF 2B73A-2B73F 2CEA2-2CEAD 323B0-33479
"""
_BLOCK = 1 << 18


@cache
def _tables() -> tuple[Array, Array]:
    """A mask of the pairs of bytes that begin such a character, and each one's UTF-8, padded to a big-endian number."""
    bounds = [[int(bound, 16) for bound in span.split("-")] for span in _RANGES.split()]
    encoded = [chr(code).encode() for span in bounds for code in range(span[0], span[-1] + 1)]
    numbers = np.frombuffer(b"".join(each.ljust(4, b"\0") for each in encoded), ">u4").astype(np.uint32)
    begins = np.zeros(1 << 16, bool)
    begins[numbers >> 16] = True
    return begins, numbers


def holds_recent_character(texts: Texts) -> Array:
    """A mask of the texts that hold one."""
    if not len(texts):
        return np.zeros(0, bool)
    view = np.frombuffer(texts.data, np.uint8)
    blocks = range(int(texts.starts.min()), int(texts.stops.max()), _BLOCK)
    found = np.concatenate([np.zeros(0, np.int64), *(_offsets_in(view, start) for start in blocks)])
    holds: Array = np.searchsorted(found, texts.stops) > np.searchsorted(found, texts.starts)
    return holds


def _offsets_in(view: Array, start: int) -> Array:
    begins, numbers = _tables()
    block = view[start : start + _BLOCK]
    # Cyrillic, Arabic and Chinese begin with other bytes, and so cost no more than ASCII.
    leads = start + np.flatnonzero((block == 0xCD) | (block - np.uint8(0xDF) <= 3) | (block == 0xEA) | (block == 0xF0))
    leads = leads[begins[view[leads].astype(np.uint16) << 8 | view.take(leads + 1, mode="clip")]]
    characters = view.take(leads[:, None] + np.arange(4), mode="clip")
    lengths = 2 + (characters[:, :1] >= 0xE0) + (characters[:, :1] >= 0xF0)
    characters[np.arange(4) >= lengths] = 0
    candidates = characters.view(">u4")[:, 0]
    offsets: Array = leads[numbers.take(np.searchsorted(numbers, candidates), mode="clip") == candidates]
    return offsets
