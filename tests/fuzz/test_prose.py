"""The kernel that cuts prose into words equals its plain twin."""

import random

import numpy as np
import pytest

from shardmill.ragged import Texts
from shardmill.text import prose, prose_kernel

PIECES = [*"aaBé1 ..,:'’/-_@!?。\n\t£😀𠀀\0", "://", "the ", "'s", "'ll", "U.S.", "a b c d e f "]


@pytest.mark.parametrize("seed", range(4))
def test_both_give_the_same_words_and_repetition(seed):
    rng = random.Random(seed)
    texts = Texts.from_strings("".join(rng.choices(PIECES, k=rng.choice([0, 1, 3, 10, 80]))) for _ in range(1500))
    (words, *rest), (expected, *expected_rest) = prose_kernel.split(texts), prose.split(texts)
    for row, text in enumerate(texts.strings()):
        assert words[row].tolist() == expected[row].tolist(), text
    np.testing.assert_array_equal(rest, expected_rest)
    covered = prose_kernel.repetition(words, rest[0])
    np.testing.assert_array_equal(covered, prose.repetition(words, rest[0]))
    assert covered[:, :5].any(axis=0).all()
