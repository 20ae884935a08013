"""Which texts spell one of a few strings, at a small fraction of what tokenizing them costs."""

import re
from collections.abc import Collection

import numpy as np

from shardmill.ragged import Array, Texts

_BLOCK_BYTES = 256 << 10


def spell_any(texts: Texts, strings: Collection[str]) -> Array:
    """A boolean for each text."""
    found = np.zeros(len(texts), bool)
    if not strings or not len(texts):
        return found
    spellings = sorted((string.encode() for string in strings), key=len)
    places = _likely_places(texts, spellings)
    firsts, lasts = places.searchsorted(texts.starts), places.searchsorted(texts.stops)
    pattern = re.compile(b"|".join(map(re.escape, spellings)))
    for row in np.flatnonzero(firsts < lasts).tolist():
        stop = int(texts.stops[row])
        found[row] = any(pattern.match(texts.data, at, stop) for at in places[firsts[row] : lasts[row]].tolist())
    return found


def _likely_places(texts: Texts, spellings: list[bytes]) -> Array:
    """Where each of the first few bytes is one that some spelling has in that position."""
    view, first_bytes = np.frombuffer(texts.data, np.uint8), {spelling[0] for spelling in spellings}
    blocks = range(int(texts.starts.min()), int(texts.stops.max()) + 1, _BLOCK_BYTES)
    places = np.concatenate(
        [start + np.flatnonzero(view[start : start + _BLOCK_BYTES] == byte) for start in blocks for byte in first_bytes]
    )
    for depth in range(1, min(len(spellings[0]), 4)):
        allowed = np.zeros(256, bool)
        allowed[[spelling[depth] for spelling in spellings]] = True
        places = places[allowed[view.take(places + depth, mode="clip")]]
    return np.sort(places)
