"""The kernels for words, runs of words and MinHash equal their plain twins."""

import random

import numpy as np

from helpers.rounds import rounds
from shardmill.ragged import Texts
from shardmill.readers.text.base import TextBatch
from shardmill.steps.text.near_duplicate import NearDuplicate
from shardmill.text import word_hashes, word_hashes_kernel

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
        words = word_hashes.Splitter(texts).words(slice(None), by_character)
        assert word_hashes_kernel.Splitter(texts).words(slice(None), by_character).tolist() == words.tolist()
    batches = (TextBatch((texts,), np.arange(len(texts)), engine=engine) for engine in ("auto", "reference"))
    for found, expected in zip(*map(NearDuplicate().keys, batches), strict=True):
        assert np.array_equal(found, expected)
    widths = np.array(sorted(rng.sample(range(1, 14), 3)))
    runs = [word_hashes.run_hashes(words[row], rng.choice(widths))[-1:] for row in range(0, len(words), 3)]
    hashes = np.unique(np.concatenate([np.zeros(0, np.uint64), *runs]))
    expected = word_hashes.RunFinder(hashes, widths).found_in(words)
    assert np.array_equal(word_hashes_kernel.RunFinder(hashes, widths).found_in(words), expected)
