"""The kernels for words, runs of words and MinHash equal their plain twins."""

import random

import numpy as np

from helpers.rounds import rounds
from shardmill.corpus.filters import kernels, plain
from shardmill.corpus.filters.words import bands_of
from shardmill.ragged import Texts

PIECES = [*"ab AB  .,'\n\t\0ßİéﬁ水车がกิ한😀\u0301\u200b\u00a0\ufdfa㍿¨\U0010ffff", "mill ", "ACGT" * 30]


def random_texts(rng):
    def piece():
        return rng.choice(PIECES) if rng.random() < 0.9 else chr(rng.choice([rng.randrange(0xD800), 0x20000]))

    lengths = rng.choices([0, 1, 3, 10, 200], k=rng.randrange(25))
    return Texts.from_strings("".join(piece() for _ in range(length)) for length in lengths)


@rounds(12)
def test_both_engines_agree(seed):
    rng = random.Random(seed)
    texts = random_texts(rng)
    for by_character in True, False:
        words = plain.Splitter(texts).words(slice(None), by_character)
        assert kernels.Splitter(texts).words(slice(None), by_character).tolist() == words.tolist()
    for found, expected in zip(bands_of(texts, "auto"), bands_of(texts, "reference"), strict=True):
        assert np.array_equal(found, expected)
    widths = np.array(sorted(rng.sample(range(1, 14), 3)))
    runs = [plain.run_hashes(words[row], rng.choice(widths))[-1:] for row in range(0, len(words), 3)]
    hashes = np.unique(np.concatenate([np.zeros(0, np.uint64), *runs]))
    expected = plain.RunFinder(hashes, widths).found_in(words)
    assert np.array_equal(kernels.RunFinder(hashes, widths).found_in(words), expected)
