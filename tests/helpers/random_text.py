"""Seeded text from all of Unicode, laid out in a buffer as no flow would trouble to."""

import sys
import unicodedata
from collections import defaultdict
from functools import cache

import numpy as np

from shardmill.ragged import Texts
from text.engines.conftest import FRAGMENTS


@cache
def _categories():
    found = defaultdict(list)
    for char in map(chr, range(sys.maxunicode + 1)):
        found[unicodedata.category(char)].append(char)
    return [chars for name, chars in found.items() if name != "Cs"]


def random_strings(rng, count, extra=()):
    """A round has few fragments, so that they meet in every order. Repeats cross the kernels' block sizes."""
    rare = [rng.choice(rng.choice(_categories())) for _ in range(rng.choice([0, 3, 20]))]
    fragments = [*rng.sample(FRAGMENTS, rng.choice([3, 30])), *rare, *extra, *"ab  "]

    def fragment():
        return rng.choice(fragments) * (1 if rng.random() < 0.97 else rng.randint(2, 110))

    return ["".join(fragment() for _ in range(rng.choice([0, 1, 2, 5, 20]))) for _ in range(count)]


def scattered(rng, strings):
    """The strings in any order, with any bytes between them and none after the last."""
    data, (starts, stops) = bytearray(), np.empty((2, len(strings)), np.int64)
    for row in rng.sample(range(len(strings)), len(strings)):
        data += rng.choice([b"", b" ", b"s", b"\xe2\x80", rng.randbytes(3)])
        starts[row] = len(data)
        data += strings[row].encode()
        stops[row] = len(data)
    return Texts(bytes(data), starts, stops)
